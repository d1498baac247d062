// values.hpp: Arrow's types and values as JSON. `columns` are as in arrow.h.
#pragma once
#include <arrow/type_fwd.h>
#include <jansson.h>
#include <memory>
#include <stdexcept>

struct JsonRelease {
    void operator()(json_t *value) const { json_decref(value); }
};
using Json = std::unique_ptr<json_t, JsonRelease>;

// A file that is whole, but that t5mpi does not read. The text is the cause and the remedy.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

Json columns_of(const arrow::FieldVector &fields, size_t depth_limit);
Json row_of(const arrow::RecordBatch &batch, int64_t index, json_t *columns, size_t byte_limit);
