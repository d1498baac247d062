/* trial.h: how a case is written. Its function runs twice, on the back end under test and on the
 * reference. Both get the same seeded inputs, rounded to the types under test, but the reference
 * holds them in fp64, so that every difference is the other's error. */
#pragma once
#include "backend/backend.h"

enum layout {
    ALIGNED,   /* Dense, at the start of an allocation. */
    STRIDED,   /* With a gap after each row, and every row aligned to 16 bytes. */
    UNALIGNED, /* One element past an aligned address, and strided by an odd amount. */
    MIXED,     /* Each tensor takes one of the others. */
};

enum shape_flag {
    QUICK = 1 << 0, /* Also runs under CHECK_QUICK. */
    DROPOUT = 1 << 1,
    ALIASED = 1 << 2, /* Shares memory wherever the op allows it. */
    SPLIT = 1 << 3,   /* A shard that is not the first: of heads, features, ids or a parameter. */
    OWN_FLAG = 1 << 4 /* From here on, an op's cases give the bits a meaning of their own. */
};

enum { MOST_TEXT_ROWS = 5 };

/* One case. Each op reads the fields that mean something to it. */
struct shape {
    const char *name; /* NULL ends a list. */
    int rows, cols, inner;
    enum layout layout;
    int flags;
    int count, heads, max_distance;
    int queries[MOST_TEXT_ROWS], keys[MOST_TEXT_ROWS];
    enum activation activation;
    double offset; /* Added to what a softmax is taken of. */
    /* Of attention. `side` counts each sequence's side keys, and a block size gives them a bias. */
    double scale, cap;
    int key_heads, side[MOST_TEXT_ROWS], block_size;
    struct window window;
};

/* How far an output may be from the reference's, beyond the rounding to its own type. */
enum accuracy {
    UNCHANGED,   /* Not an output. */
    UNSPECIFIED, /* Anything may be written. */
    EXACT,       /* Equal to the reference's, once that is rounded. */
    RELATIVE,    /* Accum arithmetic with no cancellation: judged against each element's size. */
    ABSOLUTE,    /* Accum arithmetic: judged against the tensor's largest element. */
    ADDED,       /* The same, for a sum whose addend may first be rounded to the tensor's type. */
    NARROW,      /* Like ABSOLUTE, with operands rounded to the matmuls' precision. */
    REPEATED,    /* Equal to another output of the same back end. */
};

/* A tensor in an allocation of its own, with guards before it, after it and between its rows. */
struct operand {
    const char *name;
    enum accuracy accuracy;
    size_t original; /* The operand that it repeats, or its copy from before an addition. */
    enum dtype type; /* As it is under test. */
    tensor device, host;
    char *device_memory, *host_memory;
    size_t bytes;
};

struct trial {
    struct backend *backend; /* Runs the ops. */
    const struct shape *shape;
    enum precision precision; /* These four are of the back end under test. */
    enum dtype compute, accum, packed;
    bool is_oracle;
    struct workload workload; /* The case sets it before its first op. */

    struct operand *operands;
    size_t count, capacity, uploaded;
    uint64_t draws;
    status failure;
};

struct op_cases {
    const char *op;
    void (*run)(struct trial *, const struct shape *);
    const struct shape *shapes;
};

/* Each list ends with a NULL op. */
extern const struct op_cases layer_cases[], attention_cases[], decoding_cases[], routing_cases[],
    logit_cases[], optimizer_cases[], fp8_cases[], pooling_cases[], panel_cases[],
    fp32_panel_cases[], head_cases[];

/* Calls an op, after uploading the tensors made so far. */
#define RUN(trial, name, ...) \
    (trial_ready(trial) ? (trial)->backend->ops->name((trial)->backend, __VA_ARGS__) : (void)0)
bool trial_ready(struct trial *t);

static inline bool trial_has(const struct trial *t, int flag) { return t->shape->flags & flag; }

/* New tensors in the case's layout, full of NaN. A dense one may still be unaligned. */
tensor trial_view(struct trial *t, enum dtype type, int64_t rows, int64_t cols);
tensor trial_dense(struct trial *t, enum dtype type, int64_t rows, int64_t cols);
/* `x` is a whole tensor of this trial, not a part of one. A returned tensor is `x` again. */
void trial_set(struct trial *t, tensor x, int64_t row, int64_t col, double value);
tensor trial_fill(struct trial *t, tensor x, double middle, double spread);
tensor trial_output(struct trial *t, const char *name, enum accuracy accuracy, tensor x);
/* A new output like x, which must come out equal to it. */
tensor trial_repeat(struct trial *t, const char *name, tensor x);
/* Makes x, once it is filled, an output that the op adds to. */
void trial_added_to(struct trial *t, const char *name, tensor x);
/* A view with values between -1 and 1. */
tensor trial_random(struct trial *t, enum dtype type, int64_t rows, int64_t cols);

/* A seeded integer, from 0 to limit - 1. */
int32_t trial_draw(struct trial *t, int64_t limit);
/* A new array in the back end's memory. The case fills in `*host`, which the trial owns. */
const int32_t *trial_array(struct trial *t, int32_t **host, int64_t count);
/* Arrays of seeded values that may repeat, and of values that do not. */
const int32_t *trial_integers(struct trial *t, int64_t count, int32_t first, int64_t choices);
const int32_t *trial_distinct(struct trial *t, int64_t count, int64_t choices);
/* Dropout, and a shard's first index, as the case's flags DROPOUT and SPLIT ask. */
struct dropout trial_dropout(const struct trial *t);
struct mask trial_mask(struct trial *t, int64_t tokens);
int32_t trial_first(const struct trial *t);

/* The nearest value of `type`. */
double trial_round(double value, enum dtype type);
/* Compares two trials of one case. `error` becomes the largest, as a fraction of its tolerance. */
status trial_compare(struct trial *tested, struct trial *oracle, double *error);
/* Waits for the ops, and frees the tensors. */
void trial_free(struct trial *t);
