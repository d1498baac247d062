// Decodes a file's record batches on the calling thread. Arrow reads parts of an IPC file on a
// thread of its own, which inherits the caller's blocked signals; it installs no handler.
#include "io/arrow/shim/values.hpp"

#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/thread_pool.h>
#include <filesystem>
#include <functional>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/exception.h>

// After Arrow's headers, which have an OK of their own.
extern "C" {
#include "base/strings.h"
#include "io/arrow/arrow.h"
}

namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

constexpr int64_t PARQUET_BATCH_ROWS = 64, PARQUET_BUFFER_BYTES = 256 << 10;
// What Arrow may allocate for a file, whatever sizes that file declares. The manual states these.
constexpr int64_t LEAST_ALLOWANCE = 256 << 20, MOST_ALLOWANCE = int64_t{4} << 30, PER_BYTE = 256;

// Parquet's library throws, and Arrow's returns a status. Here every failure is thrown.
void check(const arrow::Status &result) {
    if (result.IsOutOfMemory()) throw std::bad_alloc();
    if (result.IsNotImplemented())
        throw Refusal("Apache Arrow cannot read it (" + result.message() +
                      "). If it is not damaged, save it again with pyarrow's defaults.");
    if (!result.ok()) throw std::runtime_error(result.message());
}

template <typename Value> Value checked(arrow::Result<Value> result) {
    check(result.status());
    return std::move(result).ValueUnsafe();
}

int64_t allowance_for(const char *path) {
    std::error_code absent; // Opening reports it.
    const uintmax_t size =
        std::min<uintmax_t>(std::filesystem::file_size(path, absent), MOST_ALLOWANCE);
    return std::min(LEAST_ALLOWANCE + PER_BYTE * int64_t(size), MOST_ALLOWANCE);
}

// Lists take no name of their own in `columns`.
void add_leaves(std::vector<int> &leaves, const parquet::arrow::SchemaField &field,
                json_t *columns) {
    if (!columns) return;
    if (field.is_leaf()) leaves.push_back(field.column_index);
    const bool has_choice =
        json_is_object(columns) && field.field->type()->id() == arrow::Type::STRUCT;
    for (const auto &child : field.children)
        add_leaves(leaves, child,
                   has_choice ? json_object_get(columns, child.field->name().c_str()) : columns);
}

} // namespace

struct arrow_file {
    const arrow_request request;
    const int64_t allowance = allowance_for(request.path);
    arrow::ProxyMemoryPool counted{arrow::system_memory_pool()};
    arrow::CappedMemoryPool pool{&counted, allowance};
    std::shared_ptr<arrow::io::ReadableFile> input = {};
    std::shared_ptr<arrow::Schema> schema = {};
    Json columns = {};

    std::unique_ptr<parquet::arrow::FileReader> parquet = {};
    int next_group = 0;
    int64_t group_end = 0;

    std::shared_ptr<arrow::RecordBatchReader> batches = {}; // Of a row group, or an IPC stream.
    std::shared_ptr<arrow::ipc::RecordBatchFileReader> ipc_file = {};
    bool is_stream = false;
    int next_batch = 0;

    Batch batch = {};
    // Rows of the file, from 0: the next to give, the end of the slice, and the batch's bounds.
    int64_t row = 0, end = INT64_MAX, batch_start = 0, batch_end = 0;

    // Arrow's thread may still hold a buffer of the pool.
    ~arrow_file() {
        using arrow::internal::ThreadPool;
        static_cast<ThreadPool *>(arrow::io::default_io_context().executor())->WaitForIdle();
    }

    std::string bytes_at(int64_t offset, int64_t count) const {
        return checked(input->ReadAt(std::max<int64_t>(offset, 0), count))->ToString();
    }

    void open_parquet() {
        if (bytes_at(0, 4) == "PARE") throw Refusal("it is encrypted. Save it without encryption.");
        parquet::ReaderProperties properties(&pool);
        properties.enable_buffered_stream(); // Otherwise a row group's column is read whole.
        properties.set_buffer_size(PARQUET_BUFFER_BYTES);
        properties.set_page_checksum_verification(true);
        parquet::ArrowReaderProperties as_arrow(/*use_threads=*/false);
        as_arrow.set_pre_buffer(false);
        as_arrow.set_batch_size(PARQUET_BATCH_ROWS);
        as_arrow.set_arrow_extensions_enabled(true);
        parquet::arrow::FileReaderBuilder builder;
        check(builder.Open(input, properties));
        parquet = checked(builder.memory_pool(&pool)->properties(as_arrow)->Build());
        check(parquet->GetSchema(&schema));

        const auto footer = parquet->parquet_reader()->metadata();
        int64_t rows = 0;
        for (int group = 0; group < footer->num_row_groups(); group++) {
            const int64_t in_group = footer->RowGroup(group)->num_rows();
            if (in_group < 0 || __builtin_add_overflow(rows, in_group, &rows)) rows = INT64_MIN;
        }
        if (rows < 0 || rows != footer->num_rows())
            throw std::runtime_error("its row groups do not add up to its rows");
        const int64_t slices = std::max<int64_t>(request.slice.count, 1);
        const auto start_of = [=](int64_t slice) {
            return rows / slices * slice + rows % slices * slice / slices;
        };
        row = start_of(request.slice.first);
        end = start_of(request.slice.first + 1);
    }

    // A reader for each row group, since Arrow cannot join the dictionaries of nested columns.
    void open_row_group() {
        while (group_end <= row) {
            batch_end = group_end;
            group_end += parquet->parquet_reader()->metadata()->RowGroup(next_group++)->num_rows();
        }
        std::vector<int> leaves;
        for (const auto &field : parquet->manifest().schema_fields)
            add_leaves(leaves, field, json_object_get(columns.get(), field.field->name().c_str()));
        batches.reset();
        batches = checked(parquet->GetRecordBatchReader({next_group - 1}, leaves));
    }

    Batch next_of_parquet() {
        if (batch_end == group_end) open_row_group();
        Batch next = checked(batches->Next());
        if (!next || next->num_rows() == 0 || next->num_rows() > group_end - batch_end)
            throw std::runtime_error("a row group does not have the rows that it declares");
        return next;
    }

    // Without a choice of fields, for the schema alone.
    void open_ipc(const std::vector<int> &fields) {
        auto options = arrow::ipc::IpcReadOptions::Defaults();
        options.memory_pool = &pool;
        options.use_threads = false;
        options.included_fields = fields;
        if (!is_stream) {
            ipc_file = checked(arrow::ipc::RecordBatchFileReader::Open(input, options));
            if (!schema) schema = ipc_file->schema();
            return;
        }
        check(input->Seek(0));
        batches = checked(arrow::ipc::RecordBatchStreamReader::Open(input, options));
        if (!schema) schema = batches->schema();
    }

    Batch next_of_ipc() {
        if (next_batch == 0) {
            std::vector<int> fields;
            for (int i = 0; i < schema->num_fields(); i++)
                if (json_object_get(columns.get(), schema->field(i)->name().c_str()))
                    fields.push_back(i);
            open_ipc(fields);
        }
        const int index = next_batch++;
        if (!is_stream)
            return index < ipc_file->num_record_batches()
                       ? checked(ipc_file->ReadRecordBatch(index))
                       : nullptr;
        Batch next = checked(batches->Next());
        if (!next && checked(input->Tell()) != checked(input->GetSize()))
            throw std::runtime_error("the stream ends before the file does");
        return next;
    }

    void open() {
        input = checked(arrow::io::ReadableFile::Open(request.path, &pool));
        if (request.is_parquet) {
            open_parquet();
        } else {
            if (bytes_at(0, 4) == "FEA1")
                throw Refusal(
                    "it is in Feather's first version. Save it again with pyarrow or pandas.");
            is_stream = bytes_at(0, 6) != "ARROW1";
            open_ipc({});
            // Arrow takes a stream that is cut between two batches for a whole one.
            const std::string mark = bytes_at(0, 4) == "\xff\xff\xff\xff"
                                         ? std::string("\xff\xff\xff\xff\0\0\0\0", 8)
                                         : std::string(4, '\0');
            if (is_stream && bytes_at(checked(input->GetSize()) - int64_t(mark.size()), 8) != mark)
                throw std::runtime_error("the stream has no end mark");
        }
        columns = columns_of(schema->fields(), request.depth_limit);
    }

    Json next() {
        while (row < end && row >= batch_end) {
            batch.reset();
            batch = parquet ? next_of_parquet() : next_of_ipc();
            if (!batch) return end = row, nullptr;
            check(batch->ValidateFull()); // Reading checks neither offsets nor indices.
            batch_start = batch_end;
            batch_end += std::min(batch->num_rows(), INT64_MAX - batch_end);
        }
        if (row == end) return nullptr;
        return row_of(*batch, row++ - batch_start, columns.get(), request.row_limit);
    }
};

namespace {

// The first line of Arrow's message, without bytes of the file that it may quote.
std::string cause_of(const std::exception &error) {
    std::string cause;
    for (const char *c = error.what(); *c && *c != '\n' && cause.size() < 300; c++)
        cause += *c >= ' ' && *c <= '~' ? *c : '?';
    return cause.substr(0, cause.find_last_not_of(". ") + 1);
}

status guarded(const arrow_file &file, const std::function<void()> &action) {
    const char *path = file.request.path;
    try {
        action();
        return OK;
    } catch (const Refusal &refusal) {
        const std::string row = file.batch ? ":" + std::to_string(file.row) : "";
        return fail(STATUS_BAD_INPUT, "%s%s: %s", path, row.c_str(), refusal.what());
    } catch (const std::exception &error) {
        const std::string cause = cause_of(error);
        if (dynamic_cast<const std::bad_alloc *>(&error) ||
            cause.find("Out of memory") != std::string::npos)
            return fail(STATUS_BAD_INPUT,
                        "%s: it declares a page or record batch that does not fit in memory, where "
                        "the limit for "
                        "this file is %s. If it is not damaged, save it in smaller batches.",
                        path, human_bytes(double(file.allowance)).text);
        return fail(
            STATUS_BAD_INPUT,
            "%s: the file is damaged or cut short, or is not %s (%s). Copy or download it again.",
            path, file.request.is_parquet ? "Parquet" : "Arrow", cause.c_str());
    }
}

status open_file(arrow_file **out, const arrow_request *request) {
    arrow_file *file = *out = new arrow_file{*request};
    return guarded(*file, [=] { file->open(); });
}

void close_file(arrow_file *file) { delete file; }

json_t *columns_of_file(arrow_file *file) { return file->columns.get(); }

const char *metadata_of(arrow_file *file, const char *key) {
    const auto &metadata = file->schema->metadata();
    const int place = metadata ? metadata->FindKey(key) : -1;
    return place < 0 ? nullptr : metadata->value(place).c_str();
}

status next_row(arrow_file *file, json_t **row, int64_t *number) {
    *row = nullptr;
    TRY(guarded(*file, [=] { *row = file->next().release(); }));
    *number = file->row;
    return OK;
}

} // namespace

extern "C" __attribute__((visibility("default")))
const arrow_shim t5mpi_arrow_shim = {open_file, close_file, columns_of_file, metadata_of, next_row};
