// RapidJSON parses into Jansson's tree, because Jansson's parser loses a number's characters.
extern "C" {
#include "io/table/json_cursor.h"

#include "base/memory.h"
#include "base/stop.h"
#include "base/utf8.h"
#include "io/table/decoder.h"
#include "io/table/notes.h"
}

#include <cstring>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <string>
#include <vector>

namespace {

// `text` starts with the escape of a surrogate whose second digit is among `digits`.
bool is_surrogate(const char *text, const char *digits) {
    return (!strncmp(text, "\\ud", 3) || !strncmp(text, "\\uD", 3)) && text[3] &&
           strchr(digits, text[3]) && strnlen(text, 6) == 6;
}

// RapidJSON's input stream: the text of a file.
struct TextStream : rapidjson::StringStream {
    const table_file *file;
    decoder *source = nullptr;
    std::string window;
    status failure = OK;
    int64_t line = 1;
    char last = '\0';
    bool ends_with_line = false; // Peek then shows a line feed as the end.
    size_t value_size = 0;       // To the nearest window.
    bool in_string = false;      // The handler resets it.
    bool is_escaped = false;
    std::string word; // What was taken since the last punctuation, outside strings.

    explicit TextStream(const table_file *from) : rapidjson::StringStream(""), file(from) {
        src_ = window.c_str();
        failure = decoder_open(&source, file->path, file->encoding);
    }
    TextStream(const TextStream &) = delete;
    ~TextStream() { decoder_close(source); }

    void fail_with(const status &cause) {
        if (failure.code == STATUS_OK) failure = cause;
        window.clear();
        src_ = window.c_str();
    }

    status check_size() const {
        if (ends_with_line && value_size > TABLE_ROW_LIMIT)
            return table_refuse(file->path, line,
                                "this line is longer than the limit of %s. Split it into rows.",
                                human_bytes(TABLE_ROW_LIMIT).text);
        if (value_size <= TABLE_DOCUMENT_LIMIT) return stop_check();
        return table_refuse(file->path, line,
                            "this JSON value is larger than the limit of %s. Write it as a list of "
                            "rows or as JSON Lines, which may have any length.",
                            human_bytes(TABLE_DOCUMENT_LIMIT).text);
    }

    // Makes `count` characters visible at src_, if the file has them.
    void look_ahead(size_t count) {
        while (failure.code == STATUS_OK && strnlen(src_, count) < count) {
            const char *piece = "";
            value_size += size_t(src_ - window.c_str());
            status read = check_size();
            if (read.code == STATUS_OK) read = decoder_next(source, &piece);
            if (read.code != STATUS_OK) return fail_with(read);
            window = std::string(src_) + piece;
            src_ = window.c_str();
            if (!*piece) return;
        }
    }

    char Peek() {
        if (!*src_) look_ahead(1);
        return ends_with_line && *src_ == '\n' ? '\0' : *src_;
    }

    size_t Tell() const { return 0; } // Messages give lines, not offsets.

    char advance() {
        const char taken = Peek();
        if (!taken) return taken;
        src_++;
        line += taken == '\r' || (taken == '\n' && last != '\r');
        return last = taken;
    }

    // RapidJSON refuses a lone first half of a pair, even in a text that nobody reads. It lets a
    // lone second half through, so show it that.
    void disguise_lone_surrogate() {
        look_ahead(strlen("\\ud800\\udc00"));
        if (is_surrogate(src_, "89abAB") && !is_surrogate(src_ + 6, "cdefCDEF"))
            window[size_t(src_ - window.c_str()) + 3] = 'c';
    }

    char Take() {
        if (in_string) {
            is_escaped = !is_escaped && Peek() == '\\';
            if (is_escaped) disguise_lone_surrogate();
            return advance();
        }
        const char taken = advance();
        in_string = taken == '"';
        if (strchr(" \t\r\n,:[", taken))
            word.clear();
        else
            word += taken;
        // RapidJSON refuses even a raw number that no double holds, so show it one digit of a run.
        if (taken >= '0' && taken <= '9')
            while (Peek() >= '0' && Peek() <= '9') word += advance();
        return taken;
    }
};

// RapidJSON's handler. After a callback returns false, `fault` says why. Without `out`, it only
// checks the value.
struct TreeBuilder : rapidjson::BaseReaderHandler<> {
    document *out;
    TextStream &stream;
    size_t depth;
    std::vector<json_t *> open = {};
    std::string key = {}, fault = {};

    bool refuse(const std::string &cause) { return fault = cause, false; }

    bool add(json_t *value) {
        if (open.empty()) return (out->root = value);
        if (json_is_array(open.back())) return json_array_append_new(open.back(), value) == 0;
        return json_object_set_new_nocheck(open.back(), key.c_str(), value) == 0;
    }

    // A value that is skipped takes no memory, so it has no limit.
    bool skips() {
        if (!out) stream.value_size = 0;
        return !out;
    }

    bool start(json_t *(*make)()) {
        if (++depth > TABLE_DEPTH_LIMIT)
            return refuse("lists and objects are nested deeper than the limit of " +
                          std::to_string(TABLE_DEPTH_LIMIT));
        if (skips()) return true;
        json_t *container = make();
        if (!add(container)) return false;
        open.push_back(container);
        return true;
    }

    bool end() {
        depth--;
        if (!skips()) open.pop_back();
        return true;
    }

    bool StartObject() {
        if (!out) return start(json_object);
        out->object_lines = static_cast<int64_t *>(memory_reserve(
            out->object_lines, &out->object_capacity, out->object_count + 1, sizeof(int64_t)));
        out->object_lines[out->object_count++] = stream.line;
        return start(json_object);
    }
    bool StartArray() { return start(json_array); }
    bool EndObject(size_t) { return end(); }
    bool EndArray(size_t) { return end(); }
    bool Null() { return skips() || add(json_null()); }
    bool Bool(bool value) { return skips() || add(json_boolean(value)); }

    bool String(const char *text, size_t size, bool) {
        stream.in_string = false;
        return skips() || add(json_stringn_nocheck(text, size));
    }

    bool Key(const char *text, size_t size, bool) {
        stream.in_string = false;
        if (skips()) return true;
        if (strlen(text) < size) return refuse("a key holds the zero character \\u0000");
        if (!utf8_is_valid(text, size)) return refuse("a key holds half of a surrogate pair");
        key = text;
        return !json_object_get(open.back(), text) ||
               refuse(std::string("duplicate object key ") + excerpt_of(text).text);
    }

    // Only the stream has all the digits. Python writes NaN for a missing value.
    bool RawNumber(const char *seen, size_t, bool) {
        if (*seen == 'N') return Null();
        return skips() || add(json_stringn(stream.word.data(), stream.word.size()));
    }
};

// Takes one key of an object that the cursor has entered.
struct KeyTaker : rapidjson::BaseReaderHandler<> {
    std::string &key;

    bool String(const char *text, size_t size, bool) {
        key = text;
        return key.size() == size && utf8_is_valid(text, size);
    }
};

constexpr unsigned parse_flags = rapidjson::kParseNumbersAsStringsFlag |
                                 rapidjson::kParseNanAndInfFlag | rapidjson::kParseStopWhenDoneFlag;

} // namespace

struct json_cursor {
    TextStream stream;
    rapidjson::Reader reader;
    std::string closers, key; // The bracket that ends each list or object that was entered.
    bool is_before_first = false;

    explicit json_cursor(const table_file *file) : stream(file) {}

    std::string syntax_fault(rapidjson::ParseErrorCode code) {
        const char next = stream.Peek();
        if (!next || (stream.in_string && (next == '\n' || next == '\r')))
            return "a string, list or object is left open.";
        if (stream.in_string && static_cast<unsigned char>(next) < ' ')
            return "a string holds a tab or another control character. Escape it, as in \\t.";
        std::string fault = rapidjson::GetParseError_En(code);
        const std::string rest(stream.src_, strcspn(stream.src_, "\r\n"));
        if (!rest.empty())
            fault.insert(fault.size() - 1, std::string(" at ") + excerpt_of(rest.c_str()).text);
        return fault +
               " JSON has double quotes, no comments and no comma before a closing bracket.";
    }

    void refuse(rapidjson::ParseErrorCode code) {
        const std::string fault = syntax_fault(code);
        const bool is_past_last_line =
            !*stream.src_ && (stream.last == '\n' || stream.last == '\r');
        stream.fail_with(table_refuse(stream.file->path, stream.line - is_past_last_line,
                                      "cannot read this JSON: %s", fault.c_str()));
    }

    bool takes(char wanted, rapidjson::ParseErrorCode otherwise) {
        if (json_cursor_peek(this) == wanted) return stream.advance();
        return refuse(otherwise), false;
    }

    // A value of the file itself has its last line to itself.
    void end_value() {
        stream.ends_with_line = false;
        if (!closers.empty()) return;
        while (stream.Peek() == ' ' || stream.Peek() == '\t') stream.advance();
        if (!strchr("\r\n\x1a", stream.Peek()))
            refuse(rapidjson::kParseErrorDocumentRootNotSingular);
    }

    // In JSON Lines a value ends with its line, unless it is laid out with a bracket on its own.
    bool value_ends_with_line() {
        if (stream.file->kind != TABLE_JSON_LINES || !closers.empty() || !*stream.src_)
            return false;
        stream.look_ahead(2);
        const char *rest = *stream.src_ ? stream.src_ + 1 : "";
        return !strchr("\r\n", rest[strspn(rest, " \t")]);
    }

    bool read_key() {
        KeyTaker taker{{}, key};
        if (json_cursor_peek(this) != '"')
            return refuse(rapidjson::kParseErrorObjectMissName), false;
        const rapidjson::ParseErrorCode code = reader.Parse<parse_flags>(stream, taker).Code();
        if (code) return refuse(code), false;
        stream.in_string = false;
        return takes(':', rapidjson::kParseErrorObjectMissColon);
    }
};

json_cursor *json_cursor_open(const table_file *file) { return new json_cursor(file); }

void json_cursor_close(json_cursor *cursor) { delete cursor; }

status json_cursor_status(const json_cursor *cursor) { return cursor->stream.failure; }

int64_t json_cursor_line(const json_cursor *cursor) { return cursor->stream.line; }

const char *json_cursor_key(const json_cursor *cursor) { return cursor->key.c_str(); }

// Files that were joined keep their byte order marks, and DOS ends a file with 0x1a.
char json_cursor_peek(json_cursor *cursor) {
    TextStream &stream = cursor->stream;
    for (;; stream.advance()) {
        stream.value_size = 0;
        if (stream.Peek() == '\xef' && string_starts_with(stream.src_, "\xef\xbb\xbf"))
            stream.src_ += 2;
        else if (!stream.Peek() || !strchr(" \t\r\n\f\v\x1a", stream.Peek()))
            return stream.Peek();
    }
}

void json_cursor_read(json_cursor *cursor, document *out) {
    TextStream &stream = cursor->stream;
    if (out) {
        json_decref(out->root);
        out->root = nullptr;
        out->object_count = 0;
    }
    json_cursor_peek(cursor);
    stream.word.clear();
    stream.ends_with_line = cursor->value_ends_with_line();
    TreeBuilder builder{{}, out, stream, cursor->closers.size()};
    const rapidjson::ParseErrorCode code =
        cursor->reader.Parse<parse_flags>(stream, builder).Code();
    if (!code) return cursor->end_value();
    if (out) json_decref(out->root), out->root = nullptr;
    if (code != rapidjson::kParseErrorTermination) return cursor->refuse(code);
    const char *path = stream.file->path;
    stream.fail_with(builder.fault.empty()
                         ? fail(STATUS_IO,
                                "%s: out of memory while loading one JSON value. Write the file as "
                                "a list of rows or as JSON Lines, or give the job more memory.",
                                path)
                         : table_refuse(path, stream.line, "%s.", builder.fault.c_str()));
}

void json_cursor_enter(json_cursor *cursor) {
    cursor->closers += cursor->stream.advance() == '[' ? ']' : '}';
    cursor->is_before_first = true;
}

bool json_cursor_next(json_cursor *cursor) {
    const char closer = cursor->closers.back();
    const bool is_first = cursor->is_before_first;
    cursor->is_before_first = false;
    cursor->key.clear();
    if (json_cursor_peek(cursor) == closer) {
        cursor->stream.advance();
        cursor->closers.pop_back();
        cursor->end_value();
        return false;
    }
    const rapidjson::ParseErrorCode no_comma =
        closer == ']' ? rapidjson::kParseErrorArrayMissCommaOrSquareBracket
                      : rapidjson::kParseErrorObjectMissCommaOrCurlyBracket;
    if (!is_first && !cursor->takes(',', no_comma)) return false;
    if (closer == '}' && !cursor->read_key()) return false;
    if (json_cursor_peek(cursor)) return true;
    return cursor->refuse(no_comma), false;
}

void document_free(document *out) {
    json_decref(out->root);
    free(out->object_lines);
}
