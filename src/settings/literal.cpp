extern "C" {
#include "settings/literal.h"

#include "base/memory.h"
#include "base/strings.h"
}

#include <toml++/toml.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace {

literal convert(const toml::node &node);

void convert_list(literal &out, const toml::array &list) {
    out.kind = LITERAL_LIST;
    out.items = static_cast<literal *>(memory_new(list.size(), sizeof(literal)));
    for (const toml::node &item : list) out.items[out.count++] = convert(item);
}

void convert_table(literal &out, const toml::table &table) {
    out.kind = LITERAL_TABLE;
    out.items = static_cast<literal *>(memory_new(table.size(), sizeof(literal)));
    for (const auto &[key, item] : table) {
        out.items[out.count] = convert(item);
        out.items[out.count++].key = string_copy(key.data());
    }
    std::sort(out.items, out.items + out.count,
              [](const literal &a, const literal &b) { return a.line < b.line; });
}

literal convert(const toml::node &node) {
    literal out{};
    out.line = static_cast<int>(node.source().begin.line);
    if (const auto *integer = node.as_integer()) {
        out.kind = LITERAL_INTEGER;
        out.integer = integer->get();
        out.real = static_cast<double>(out.integer);
    } else if (const auto *real = node.as_floating_point()) {
        out.kind = LITERAL_REAL;
        out.real = real->get();
    } else if (const auto *boolean = node.as_boolean()) {
        out.kind = LITERAL_BOOLEAN;
        out.integer = boolean->get();
    } else if (const auto *string = node.as_string()) {
        out.kind = LITERAL_STRING;
        out.string = string_copy(string->get().c_str());
        out.holds_nul = string->get().find('\0') != std::string::npos;
    } else if (const auto *list = node.as_array()) {
        convert_list(out, *list);
    } else if (const auto *table = node.as_table()) {
        convert_table(out, *table);
    } else {
        out.kind = LITERAL_DATE;
    }
    return out;
}

} // namespace

bool literal_parse(literal *table, const char *text, syntax_error *error) {
    try {
        *table = convert(toml::parse(std::string_view(text)));
        return true;
    } catch (const toml::parse_error &cause) {
        error->line = static_cast<int>(cause.source().begin.line);
        std::snprintf(error->description, sizeof error->description, "%s", cause.what());
        return false;
    }
}

void literal_free(literal *value) {
    for (size_t i = 0; i < value->count; i++) literal_free(&value->items[i]);
    std::free(value->items);
    std::free(value->key);
    std::free(value->string);
    *value = literal{};
}
