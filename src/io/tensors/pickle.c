/* The part of the pickle machine that trainers' checkpoints use, in protocols 2 to 5. */
#include "io/tensors/pickle.h"

#include "base/memory.h"
#include "base/strings.h"

#include <stdlib.h>
#include <string.h>

// clang-format off
enum opcode {
    PROTO = 0x80, FRAME = 0x95, STOP = '.', MARK = '(',
    NONE = 'N', NEWTRUE = 0x88, NEWFALSE = 0x89, BINFLOAT = 'G',
    BININT = 'J', BININT1 = 'K', BININT2 = 'M', LONG1 = 0x8a,
    BINUNICODE = 'X', SHORT_BINUNICODE = 0x8c, BINBYTES = 'B', SHORT_BINBYTES = 'C',
    EMPTY_SET = 0x8f, ADDITEMS = 0x90, FROZENSET = 0x91, NEWOBJ = 0x81,
    EMPTY_TUPLE = ')', TUPLE = 't', TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87,
    EMPTY_LIST = ']', APPEND = 'a', APPENDS = 'e',
    EMPTY_DICT = '}', SETITEM = 's', SETITEMS = 'u',
    GLOBAL = 'c', STACK_GLOBAL = 0x93, REDUCE = 'R', BUILD = 'b', BINPERSID = 'Q',
    BINPUT = 'q', LONG_BINPUT = 'r', MEMOIZE = 0x94, BINGET = 'h', LONG_BINGET = 'j',
};

/* The bytes of the little-endian number that follows an opcode. */
static const uint8_t argument_bytes[256] = {
    [PROTO] = 1, [FRAME] = 8, [BINFLOAT] = 8,
    [BININT] = 4, [BININT1] = 1, [BININT2] = 2, [LONG1] = 1,
    [BINUNICODE] = 4, [SHORT_BINUNICODE] = 1, [BINBYTES] = 4, [SHORT_BINBYTES] = 1,
    [BINPUT] = 1, [LONG_BINPUT] = 4, [BINGET] = 1, [LONG_BINGET] = 4,
};
// clang-format on

/* Functions that return a bool return false if the pickle is damaged. */
struct machine {
    struct pickle_reader *reader;
    struct pickle_value stack; /* A NULL in it is a mark. */
    struct pickle_value memo;
};

static void add_item(struct pickle_value *list, struct pickle_value *item) {
    list->items = memory_reserve(list->items, &list->capacity, list->count + 1,
                                 sizeof(struct pickle_value *));
    list->items[list->count++] = item;
}

static const char *take(struct pickle_reader *reader, size_t size) {
    if (size > reader->size - reader->at) return NULL;
    reader->at += size;
    return reader->bytes + reader->at - size;
}

static struct pickle_value *create(struct machine *machine, enum pickle_kind kind) {
    struct pickle_value *value = memory_new(1, sizeof *value);
    value->kind = kind;
    add_item(&machine->reader->values, value);
    return value;
}

static bool push(struct machine *machine, struct pickle_value *value) {
    add_item(&machine->stack, value);
    return true;
}

/* The value `depth` places below the top, or NULL. */
static struct pickle_value *peek(const struct machine *machine, size_t depth) {
    const struct pickle_value *stack = &machine->stack;
    return depth < stack->count ? stack->items[stack->count - 1 - depth] : NULL;
}

static bool is_kind(const struct pickle_value *value, enum pickle_kind kind) {
    return value && value->kind == kind;
}

static bool push_number(struct machine *machine, int64_t number) {
    struct pickle_value *value = create(machine, PICKLE_NUMBER);
    value->number = number;
    return push(machine, value);
}

static bool push_long(struct machine *machine, size_t size) {
    const char *bytes = take(machine->reader, size);
    if (!bytes) return false;
    if (size > sizeof(int64_t)) return push(machine, create(machine, PICKLE_OTHER));
    int64_t number = size && bytes[size - 1] & 0x80 ? -1 : 0;
    memcpy(&number, bytes, size);
    return push_number(machine, number);
}

static bool push_text(struct machine *machine, size_t size) {
    const char *bytes = take(machine->reader, size);
    if (!bytes) return false;
    struct pickle_value *value = create(machine, PICKLE_TEXT);
    value->text = memcpy(memory_new(size + 1, 1), bytes, size);
    return push(machine, value);
}

static bool push_line(struct machine *machine) {
    struct pickle_reader *reader = machine->reader;
    const char *start = reader->bytes + reader->at;
    const char *end = memchr(start, '\n', reader->size - reader->at);
    return end && push_text(machine, (size_t)(end - start)) && take(reader, 1);
}

static bool join_global(struct machine *machine) {
    const struct pickle_value *module = peek(machine, 1), *name = peek(machine, 0);
    if (!is_kind(module, PICKLE_TEXT) || !is_kind(name, PICKLE_TEXT)) return false;
    struct pickle_value *value = create(machine, PICKLE_GLOBAL);
    value->text = string_format("%.60s.%.60s", module->text, name->text);
    machine->stack.count -= 2;
    return push(machine, value);
}

static bool move_top(struct machine *machine, struct pickle_value *to, size_t count) {
    for (size_t depth = count; depth-- > 0;) {
        if (!peek(machine, depth)) return false;
        add_item(to, peek(machine, depth));
    }
    machine->stack.count -= count;
    return true;
}

/* Removes the last mark, and returns the number of values above it: too many if there is none. */
static size_t unmark(struct machine *machine) {
    struct pickle_value *stack = &machine->stack;
    size_t count = 0;
    while (peek(machine, count)) count++;
    if (count == stack->count) return count + 1;
    struct pickle_value **mark = stack->items + --stack->count - count;
    memmove(mark, mark + 1, count * sizeof(struct pickle_value *));
    return count;
}

static bool wrap(struct machine *machine, enum pickle_kind kind, size_t count) {
    struct pickle_value *value = create(machine, kind);
    return move_top(machine, value, count) && push(machine, value);
}

/* An object of a class that derives from dict or list is filled as they are. */
static bool extend(struct machine *machine, enum pickle_kind kind, size_t count) {
    struct pickle_value *target = peek(machine, count);
    if (is_kind(target, PICKLE_CALL)) {
        target->kind = kind;
        target->count = 0;
    }
    return is_kind(target, kind) && (kind != PICKLE_DICT || count % 2 == 0) &&
           move_top(machine, target, count);
}

static bool record_call(struct machine *machine) {
    const struct pickle_value *function = peek(machine, 1), *arguments = peek(machine, 0);
    if (!function || !is_kind(arguments, PICKLE_LIST)) return false;
    if (function->kind != PICKLE_GLOBAL || arguments->count ||
        strcmp(function->text, "collections.OrderedDict") != 0)
        return wrap(machine, PICKLE_CALL, 2);
    machine->stack.count -= 2;
    return wrap(machine, PICKLE_DICT, 0);
}

static bool drop_state(struct machine *machine) {
    if (!peek(machine, 0) || !peek(machine, 1)) return false;
    machine->stack.count--;
    return true;
}

static bool remember(struct machine *machine, size_t index) {
    if (!peek(machine, 0) || index > machine->reader->at) return false;
    while (machine->memo.count <= index) add_item(&machine->memo, NULL);
    machine->memo.items[index] = peek(machine, 0);
    return true;
}

static bool recall(struct machine *machine, size_t index) {
    return index < machine->memo.count && machine->memo.items[index] &&
           push(machine, machine->memo.items[index]);
}

static bool step(struct machine *machine, uint8_t opcode) {
    const char *bytes = take(machine->reader, argument_bytes[opcode]);
    if (!bytes) return false;
    size_t argument = 0;
    memcpy(&argument, bytes, argument_bytes[opcode]);
    switch (opcode) {
    case PROTO:
    case FRAME: return true;
    case MARK: return push(machine, NULL);
    case NONE:
    case BINFLOAT: return wrap(machine, PICKLE_OTHER, 0);
    case NEWTRUE:
    case NEWFALSE: return push_number(machine, opcode == NEWTRUE);
    case BININT:
    case BININT1:
    case BININT2: return push_number(machine, (int32_t)argument);
    case LONG1: return push_long(machine, argument);
    case BINBYTES:
    case SHORT_BINBYTES: return take(machine->reader, argument) && wrap(machine, PICKLE_OTHER, 0);
    case BINUNICODE:
    case SHORT_BINUNICODE: return push_text(machine, argument);
    case EMPTY_SET:
    case EMPTY_TUPLE:
    case EMPTY_LIST: return wrap(machine, PICKLE_LIST, 0);
    case FROZENSET:
    case TUPLE: return wrap(machine, PICKLE_LIST, unmark(machine));
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return wrap(machine, PICKLE_LIST, 1u + opcode - TUPLE1);
    case APPEND: return extend(machine, PICKLE_LIST, 1);
    case ADDITEMS:
    case APPENDS: return extend(machine, PICKLE_LIST, unmark(machine));
    case EMPTY_DICT: return wrap(machine, PICKLE_DICT, 0);
    case SETITEM: return extend(machine, PICKLE_DICT, 2);
    case SETITEMS: return extend(machine, PICKLE_DICT, unmark(machine));
    case GLOBAL: {
        const bool has_module = push_line(machine);
        return has_module && push_line(machine) && join_global(machine);
    }
    case STACK_GLOBAL: return join_global(machine);
    case NEWOBJ:
    case REDUCE: return record_call(machine);
    case BUILD: return drop_state(machine);
    case BINPERSID: return wrap(machine, PICKLE_PERSISTENT, 1);
    case BINPUT:
    case LONG_BINPUT: return remember(machine, argument);
    case MEMOIZE: return remember(machine, machine->memo.count);
    case BINGET:
    case LONG_BINGET: return recall(machine, argument);
    default: return false;
    }
}

status pickle_read(const struct pickle_value **root, struct pickle_reader *reader) {
    struct machine machine = {.reader = reader};
    const char *opcode = take(reader, 1);
    while (opcode && *opcode != STOP && step(&machine, (uint8_t)*opcode)) opcode = take(reader, 1);
    *root = opcode && *opcode == STOP ? peek(&machine, 0) : NULL;
    free(machine.stack.items);
    free(machine.memo.items);
    if (*root) return OK;
    return fail(STATUS_BAD_INPUT, "its pickle is cut short or damaged, at byte %zu.", reader->at);
}

void pickle_reader_free(struct pickle_reader *reader) {
    for (size_t i = 0; i < reader->values.count; i++) {
        struct pickle_value *value = reader->values.items[i];
        free(value->text);
        free(value->items);
        free(value);
    }
    free(reader->values.items);
}

const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index,
                                       enum pickle_kind kind) {
    const bool has_it = value && index < value->count && value->items[index]->kind == kind;
    return has_it ? value->items[index] : NULL;
}
