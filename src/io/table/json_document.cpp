// RapidJSON parses into Jansson's tree, because Jansson's parser loses a number's characters.
extern "C" {
#include "io/table/json_document.h"

#include "base/memory.h"
#include "base/utf8.h"
#include "io/table/notes.h"
}

#include <cstring>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <string>
#include <vector>

namespace {

// RapidJSON's input stream: the lines of one JSON value.
struct LineStream : rapidjson::StringStream {
    table_file *file;
    const char *line;
    // In JSON Lines a value ends with its line, unless it is laid out with a bracket on its own.
    bool spans_lines = file->kind == TABLE_JSON || line_is_blank(line + strspn(line, " \t") + 1);
    bool in_string = false; // The handler resets it.
    size_t size = strlen(line);
    status failure = OK;

    LineStream(table_file *from, const char *first)
        : rapidjson::StringStream(first), file(from), line(first) {}

    char Peek() const { return *src_ || !spans_lines ? *src_ : '\n'; }
    size_t Tell() const { return 0; } // Messages give lines, not offsets.

    char Take() {
        const char taken = Peek();
        if (*src_)
            src_++;
        else if (spans_lines)
            next_line();
        in_string |= taken == '"';
        // RapidJSON refuses even a raw number that no double holds, so show it one digit of a run.
        if (!in_string && taken >= '0' && taken <= '9') src_ += strspn(src_, "0123456789");
        return taken;
    }

    void next_line() {
        failure = lines_next(file->lines, &line);
        if (line && (size += strlen(line) + 1) > TABLE_DOCUMENT_LIMIT)
            failure = table_refuse(file->path, file->row_line,
                                   "this JSON value is larger than the limit of %s. Write it as "
                                   "JSON Lines, which may have any length.",
                                   human_bytes(TABLE_DOCUMENT_LIMIT).text);
        spans_lines = line && failure.code == STATUS_OK;
        src_ = spans_lines ? line : "";
    }
};

// RapidJSON's handler. After a callback returns false, `fault` says why.
struct TreeBuilder : rapidjson::BaseReaderHandler<> {
    document *out;
    LineStream &stream;
    std::vector<json_t *> open = {};
    std::string key = {}, fault = {};

    bool refuse(const std::string &cause) { return fault = cause, false; }

    bool add(json_t *value) {
        if (open.empty()) return (out->root = value);
        if (json_is_array(open.back())) return json_array_append_new(open.back(), value) == 0;
        return json_object_set_new_nocheck(open.back(), key.c_str(), value) == 0;
    }

    bool start(json_t *container) {
        if (!add(container)) return false;
        open.push_back(container);
        return open.size() <= TABLE_DEPTH_LIMIT ||
               refuse("lists and objects are nested deeper than the limit of " +
                      std::to_string(TABLE_DEPTH_LIMIT));
    }

    bool end_string(const char *text, size_t size) {
        stream.in_string = false;
        if (strlen(text) < size) return refuse("a text holds the zero character \\u0000");
        return utf8_is_valid(text, size) || refuse("a text holds half of a surrogate pair");
    }

    bool StartObject() {
        out->object_lines = static_cast<int64_t *>(memory_reserve(
            out->object_lines, &out->object_capacity, out->object_count + 1, sizeof(int64_t)));
        out->object_lines[out->object_count++] = lines_number(stream.file->lines);
        return start(json_object());
    }
    bool StartArray() { return start(json_array()); }
    bool EndObject(size_t) { return open.pop_back(), true; }
    bool EndArray(size_t) { return open.pop_back(), true; }
    bool Null() { return add(json_null()); }
    bool Bool(bool value) { return add(json_boolean(value)); }

    bool String(const char *text, size_t size, bool) {
        return end_string(text, size) && add(json_stringn_nocheck(text, size));
    }

    bool Key(const char *text, size_t size, bool) {
        key = text;
        return end_string(text, size) &&
               (!json_object_get(open.back(), text) ||
                refuse(std::string("duplicate object key ") + excerpt_of(text).text));
    }

    // Only the line has all the digits. Python writes NaN for a missing value.
    bool RawNumber(const char *seen, size_t, bool) {
        const char *first = stream.src_;
        while (first > stream.line && !strchr(" \t,:[", first[-1])) first--;
        return *seen == 'N' ? Null() : add(json_stringn(first, size_t(stream.src_ - first)));
    }
};

std::string syntax_fault(const LineStream &stream, rapidjson::ParseErrorCode code) {
    if (!*stream.src_ && (stream.in_string || !stream.spans_lines))
        return "a string, list or object is left open.";
    if (stream.in_string && static_cast<unsigned char>(*stream.src_) < ' ')
        return "a string holds a tab or another control character. Escape it, as in \\t.";
    std::string fault = rapidjson::GetParseError_En(code);
    if (*stream.src_)
        fault.insert(fault.size() - 1, std::string(" at ") + excerpt_of(stream.src_).text);
    return fault + " JSON has double quotes, no comments and no comma before a closing bracket.";
}

} // namespace

status table_document_read(document *out, table_file *file) {
    using namespace rapidjson;
    json_decref(out->root);
    out->root = nullptr;
    out->object_count = 0;

    const char *line;
    TRY(table_file_start_row(file, &line));
    if (!line) return OK;
    LineStream stream(file, line);
    TreeBuilder builder{{}, out, stream};
    constexpr unsigned flags =
        kParseNumbersAsStringsFlag | kParseNanAndInfFlag | kParseStopWhenDoneFlag;
    ParseErrorCode code = Reader().Parse<flags>(stream, builder).Code();
    TRY(stream.failure);
    if (!code && stream.src_[strspn(stream.src_, " \t")]) code = kParseErrorDocumentRootNotSingular;
    if (!code) return OK;
    const std::string fault = builder.fault.empty()
                                  ? "cannot read this JSON: " + syntax_fault(stream, code)
                                  : builder.fault + ".";
    return table_refuse(file->path, lines_number(file->lines), "%s", fault.c_str());
}

void document_free(document *out) {
    json_decref(out->root);
    free(out->object_lines);
}
