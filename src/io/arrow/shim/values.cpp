#include "io/arrow/shim/values.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>

// After Arrow's headers, which have an OK of their own.
extern "C" {
#include "base/strings.h"
#include "io/real_text.h"
}

using arrow::Type;

namespace {

template <typename Kind> const Kind &as(const arrow::Array &array) {
    return static_cast<const Kind &>(array);
}

// A name that is not UTF-8 matches no setting, and messages show it as it is.
void set(const Json &object, const std::string &key, Json value) {
    json_object_set_new_nocheck(object.get(), key.c_str(), value.release());
}

Json columns_in(const arrow::DataType &type, size_t depth_limit) {
    if (type.id() == Type::STRUCT) return columns_of(type.fields(), depth_limit);
    Json inner = columns_of(type.fields(), depth_limit); // For its check of the depth.
    if (type.id() == Type::MAP || type.num_fields() != 1) return Json(json_array());
    return Json(json_incref(json_object_iter_value(json_object_iter(inner.get()))));
}

// Arrow writes all the digits of the unit, as in 12:00:00.000000.
std::string without_zero_fraction(std::string time) {
    const size_t dot = time.find('.');
    if (dot == std::string::npos) return time;
    const size_t end = std::min(time.find_first_not_of("0123456789", dot + 1), time.size());
    return time.find_first_not_of('0', dot + 1) < end ? time : time.erase(dot, end - dot);
}

std::string uuid_text(std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) {
        if (text.size() == 8 || text.size() == 13 || text.size() == 18 || text.size() == 23)
            text += '-';
        text += "0123456789abcdef"[byte >> 4 & 15];
        text += "0123456789abcdef"[byte & 15];
    }
    return text;
}

class RowBuilder {
    const size_t limit;
    size_t used = 0;

    // Every value counts, since a few bytes of a file can stand for billions of nulls.
    void count(size_t bytes) {
        if ((used += bytes) <= limit) return;
        throw Refusal(std::string("this row is longer than the limit of ") +
                      human_bytes(double(limit)).text + ". Split it into rows.");
    }

    Json text(std::string_view bytes) {
        count(bytes.size());
        return Json(json_stringn_nocheck(bytes.empty() ? "" : bytes.data(), bytes.size()));
    }

    template <typename Kind> Json bytes(const arrow::Array &array, int64_t i) {
        return text(as<Kind>(array).GetView(i));
    }

    template <typename Kind> Json integer(const arrow::Array &array, int64_t i) {
        return text(std::to_string(as<Kind>(array).Value(i)));
    }

    template <typename Kind> Json decimal(const arrow::Array &array, int64_t i) {
        return text(as<Kind>(array).FormatValue(i));
    }

    template <typename Kind> Json list(const arrow::Array &array, int64_t i, json_t *columns) {
        const Kind &lists = as<Kind>(array);
        Json items(json_array());
        for (int64_t at = lists.value_offset(i), end = at + lists.value_length(i); at < end; at++)
            json_array_append_new(items.get(), value(*lists.values(), at, columns).release());
        return items;
    }

    Json map(const arrow::MapArray &maps, int64_t i) {
        Json object(json_object());
        for (int64_t at = maps.value_offset(i), end = at + maps.value_length(i); at < end; at++) {
            const Json key = value(*maps.keys(), at, nullptr);
            if (json_is_string(key.get()))
                set(object, json_string_value(key.get()), value(*maps.items(), at, nullptr));
        }
        return object;
    }

    Json extension(const arrow::ExtensionArray &array, int64_t i) {
        if (array.extension_type()->extension_name() != "arrow.uuid")
            return value(*array.storage(), i, nullptr);
        return text(uuid_text(as<arrow::FixedSizeBinaryArray>(*array.storage()).GetView(i)));
    }

    Json value(const arrow::Array &array, int64_t i, json_t *columns) {
        using namespace arrow;
        count(4);
        if (array.IsNull(i)) return Json(json_null());
        switch (array.type_id()) {
        case Type::BOOL: return Json(json_boolean(as<BooleanArray>(array).Value(i)));
        case Type::INT8: return integer<Int8Array>(array, i);
        case Type::INT16: return integer<Int16Array>(array, i);
        case Type::INT32: return integer<Int32Array>(array, i);
        case Type::INT64: return integer<Int64Array>(array, i);
        case Type::UINT8: return integer<UInt8Array>(array, i);
        case Type::UINT16: return integer<UInt16Array>(array, i);
        case Type::UINT32: return integer<UInt32Array>(array, i);
        case Type::UINT64: return integer<UInt64Array>(array, i);
        case Type::HALF_FLOAT:
            return Json(real_text(
                util::Float16::FromBits(as<HalfFloatArray>(array).Value(i)).ToFloat(), true));
        case Type::FLOAT: return Json(real_text(as<FloatArray>(array).Value(i), true));
        case Type::DOUBLE: return Json(real_text(as<DoubleArray>(array).Value(i), false));
        case Type::DECIMAL32: return decimal<Decimal32Array>(array, i);
        case Type::DECIMAL64: return decimal<Decimal64Array>(array, i);
        case Type::DECIMAL128: return decimal<Decimal128Array>(array, i);
        case Type::DECIMAL256: return decimal<Decimal256Array>(array, i);
        case Type::STRING:
        case Type::BINARY: return bytes<BinaryArray>(array, i);
        case Type::LARGE_STRING:
        case Type::LARGE_BINARY: return bytes<LargeBinaryArray>(array, i);
        case Type::STRING_VIEW:
        case Type::BINARY_VIEW: return bytes<BinaryViewArray>(array, i);
        case Type::FIXED_SIZE_BINARY: return bytes<FixedSizeBinaryArray>(array, i);
        case Type::LIST: return list<ListArray>(array, i, columns);
        case Type::LARGE_LIST: return list<LargeListArray>(array, i, columns);
        case Type::LIST_VIEW: return list<ListViewArray>(array, i, columns);
        case Type::LARGE_LIST_VIEW: return list<LargeListViewArray>(array, i, columns);
        case Type::FIXED_SIZE_LIST: return list<FixedSizeListArray>(array, i, columns);
        case Type::MAP: return map(as<MapArray>(array), i);
        case Type::STRUCT:
            return record(array.type()->fields(), as<StructArray>(array).fields(), i, columns);
        case Type::DICTIONARY: {
            const auto &coded = as<DictionaryArray>(array);
            return value(*coded.dictionary(), coded.GetValueIndex(i), nullptr);
        }
        case Type::RUN_END_ENCODED: {
            const auto &runs = as<RunEndEncodedArray>(array);
            const int64_t run = as<RunEndEncodedArray>(*runs.Slice(i, 1)).FindPhysicalOffset();
            return value(*runs.values(), run, nullptr);
        }
        case Type::SPARSE_UNION:
        case Type::DENSE_UNION: {
            const auto &choices = as<UnionArray>(array);
            const bool is_dense = array.type_id() == Type::DENSE_UNION;
            const int64_t at = is_dense ? as<DenseUnionArray>(array).value_offset(i) : i;
            return value(*choices.field(choices.child_id(i)), at, nullptr);
        }
        case Type::EXTENSION: return extension(as<ExtensionArray>(array), i);
        default: // Dates, times and durations.
            return text(without_zero_fraction(array.GetScalar(i).ValueOrDie()->ToString()));
        }
    }

  public:
    explicit RowBuilder(size_t byte_limit) : limit(byte_limit) {}

    Json record(const arrow::FieldVector &fields, const arrow::ArrayVector &arrays, int64_t i,
                json_t *columns) {
        Json object(json_object());
        for (size_t field = 0; field < fields.size(); field++) {
            const std::string &name = fields[field]->name();
            json_t *inner = json_object_get(columns, name.c_str());
            if (!inner && json_is_object(columns)) continue;
            if (json_object_get(object.get(), name.c_str()))
                throw Refusal("two columns are named \"" + name + "\". Rename one of them.");
            count(name.size());
            set(object, name, value(*arrays[field], i, inner));
        }
        return object;
    }
};

} // namespace

Json columns_of(const arrow::FieldVector &fields, size_t depth_limit) {
    if (!fields.empty() && depth_limit == 0)
        throw Refusal("lists and structs are nested deeper than the limit. Flatten them.");
    Json columns(json_object());
    for (const auto &field : fields)
        set(columns, field->name(), columns_in(*field->type(), depth_limit - 1));
    return columns;
}

Json row_of(const arrow::RecordBatch &batch, int64_t index, json_t *columns, size_t byte_limit) {
    return RowBuilder(byte_limit).record(batch.schema()->fields(), batch.columns(), index, columns);
}
