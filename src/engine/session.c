#include "engine/session.h"

#include "backend/check.h"
#include "base/memory.h"
#include "engine/layout.h"
#include "engine/tuned.h"
#include "engine/warm_up.h"

#include <sys/mman.h>
#include <unistd.h>

static status allocate(struct session *session, struct arena *arena, bool pinned,
                       const char *purpose) {
    void *memory = NULL;
    TRY(backend_allocate(session->backend, &memory, arena->used, pinned, purpose));
    arena->memory = memory;
    return OK;
}

/* Host pages that are dropped come back as zeros. So weights need not be written twice, and the
 * threads that load them share the page faults. Training pages all of its memory in at once. */
static void zero_persistent(struct session *session) {
    const struct arena *arena = &session->arenas.persistent;
    tensor rest = arena_taken_since(arena, (struct arena){arena->memory, 0}, DTYPE_F32);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = tensor_bytes(rest) / page * page;
    if (session->backend->request.kind == BACKEND_CPU && !session->train_model &&
        madvise(rest.data, pages, MADV_DONTNEED) == 0) /* It refuses a start within a page. */
        rest = tensor_of((char *)rest.data + pages, DTYPE_F32, 1,
                         (int64_t)((tensor_bytes(rest) - pages) / sizeof(float)));
    OP(session->backend, zero, rest);
}

static status take_memory(struct session *session) {
    struct arenas *arenas = &session->arenas;
    layout_place(session);
    TRY(allocate(session, &arenas->persistent, false,
                 "this rank's shard of the model and its training state"));
    TRY(allocate(session, &arenas->work, false, "one micro-batch's activations, or decoding"));
    TRY(allocate(session, &arenas->pinned, true, "staging for batches"));
    TRY(backend_reserve(session->backend, &session->plan.needs.workload));
    layout_place(session);
    zero_persistent(session);
    if (session->train_model) model_prepare(session->train_model);
    if (session->eval_model) model_prepare(session->eval_model);
    return OK;
}

status session_connect(struct session *session, struct grid *grid, struct settings *settings,
                       const struct architecture *architecture) {
    *session = (struct session){.grid = grid, .settings = settings};
    TRY(plan_check_tp_size(settings, architecture_fewest_heads(architecture),
                           grid_size(grid, GRID_ALL)));
    TRY(binding_open(&session->backend, &session->machine, grid, &settings->run,
                     settings->grid.memory.bytes));
    if (session->backend->request.kind != BACKEND_CUDA) return OK;
    const status checked = check_ops(session->backend, CHECK_QUICK, NULL, NULL, NULL);
    return grid_agree(grid, status_within(checked,
                                          "rank %d's GPU fails its start-up check (run "
                                          "`t5mpi selftest` for details)",
                                          grid_rank(grid, GRID_ALL)));
}

/* The leader plans for all, because unlike processors might count their scratch differently. */
static status arrange(struct session *session, const struct model_source *source,
                      struct requirements requirements) {
    struct grid *grid = session->grid;
    struct plan *plan = &session->plan;
    const struct problem problem = {.settings = session->settings,
                                    .source = source,
                                    .backend = session->backend,
                                    .machine = session->machine,
                                    .requirements = requirements};
    TRY(ON_LEADER(grid, plan_make(plan, &problem)));
    grid_broadcast(grid, plan, sizeof *plan);
    plan_note(plan, &problem);
    grid_arrange(grid, plan->parallel_config.model);
    TRY(session->backend->request.kind == BACKEND_CUDA ? warm_up_gpus(session)
                                                       : binding_connect(session->backend, grid));
    plan_log(plan);
    return OK;
}

status session_open(struct session *session, struct grid *grid, struct settings *settings,
                    const struct model_source *source, struct requirements requirements) {
    if (requirements.training.rows) TRY(plan_check_training(settings));
    if (!session->backend) TRY(session_connect(session, grid, settings, &source->architecture));
    TRY(arrange(session, source, requirements));
    if (requirements.training.rows) TRY(tuned_load(session->backend, grid, settings->run.output));
    layout_create(session, source, requirements);
    TRY(grid_agree(grid, take_memory(session)));
    return session_load(session, source->weights);
}

status session_load(struct session *session, struct weight_reader *weights) {
    TRY(grid_agree_patiently(session->grid, weights_load(weights, session->params)));
    dp_refresh(session->params, session->grid);
    return grid_finish(session->grid);
}

void session_close(struct session *session) {
    if (!session->grid) return;
    layout_destroy(session);
    if (session->backend) {
        grid_disconnect(session->grid); /* Waits for the collectives, or aborts them. */
        backend_finish(session->backend);
        backend_release(session->backend, session->arenas.persistent.memory, false);
        backend_release(session->backend, session->arenas.work.memory, false);
        backend_release(session->backend, session->arenas.pinned.memory, true);
    }
    binding_close(session->backend, session->grid);
    *session = (struct session){0};
}

size_t session_peak_bytes(const struct session *session) {
    if (session->backend->request.kind != BACKEND_CUDA) return memory_peak();
    return session->arenas.persistent.used + session->arenas.work.used +
           session->backend->scratch_bytes;
}
