#include "device/binding.h"

#include "backend/gpus.h"
#include "base/auto.h"
#include "base/environment.h"
#include "base/log.h"
#include "device/cgroup.h"
#include "device/cores.h"
#include "device/gpus.h"

#include <math.h>

enum { MOST_RANKS_LISTED = 64, USUAL_NODE_RANKS = 8 };
static const char *const usual_card = "h100";

/* Of what is installed or, if less, of what a container or the batch system allows. */
static int64_t host_memory_share(int ranks) {
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double allowed = fmin(installed, cgroup_limits("").bytes);
    return (int64_t)(allowed * HOST_MEMORY_PERCENT / 100) / ranks;
}

static enum backend_kind kind_for(const struct run_settings *run, bool has_gpus) {
    const enum backend_kind device = run->device;
    if (device == BACKEND_REFERENCE || (device == BACKEND_AUTO && run->precision == PRECISION_FP64))
        return BACKEND_REFERENCE;
    return device == BACKEND_CUDA || (device == BACKEND_AUTO && has_gpus) ? BACKEND_CUDA
                                                                          : BACKEND_CPU;
}

static status refuse_no_gpu(const struct grid *grid, const struct run_settings *run,
                            const char *reason) {
    return settings_refuse(run, "run.device",
                           "rank %d on %s has no GPU: %s.\n%s, or set run.device = \"cpu\".",
                           grid_rank(grid, GRID_ALL), host_name().text, reason, gpus_remedy());
}

/* A job that went on would hold its GPUs idle, perhaps for days. */
static status refuse_unusable_grant(const struct run_settings *run, const char *reason) {
    const int granted = gpu_waste_granted();
    if (!granted) return OK;
    return settings_refuse(run, "run.device",
                           "Slurm gave this job %d GPU%s on %s, but %s.\n%s, or set run.device = "
                           "\"cpu\" and ask for no GPUs.",
                           granted, granted == 1 ? "" : "s", host_name().text, reason,
                           gpus_remedy());
}

/* Falls back to the CPU only under "auto", and only when no rank has a GPU. */
static status choose_gpu_or_cpu(struct backend_request *request, struct machine *machine,
                                const struct grid *grid, const struct run_settings *run) {
    struct gpu gpus[GPUS_MOST];
    int count = 0;
    const status listed = gpus_list(gpus, &count);
    int ranks_with_gpus = listed.code == STATUS_OK;
    grid_host_all_reduce(grid, GRID_ALL, &ranks_with_gpus, 1, MPI_INT, MPI_SUM);
    if (ranks_with_gpus == 0 && run->device == BACKEND_AUTO) {
        TRY(grid_agree(grid, refuse_unusable_grant(run, listed.message)));
        log_info("Running on the CPU, because %s.", listed.message);
        request->kind = BACKEND_CPU;
        return OK;
    }
    TRY(grid_agree(grid, listed.code == STATUS_OK ? OK : refuse_no_gpu(grid, run, listed.message)));
    struct gpu_choice choice;
    TRY(gpu_choose(&choice, grid, run, gpus, count));
    gpu_links_configure(grid, choice.links);
    request->gpu = choice.index;
    machine->memory = gpus[choice.index].memory / choice.users;
    machine->shares_cards = choice.links.shares_cards;
    machine->card = card_like(gpus[choice.index].capability, gpus[choice.index].memory);
    machine->gpu_users = choice.users;
    machine->gpu_uses_host_memory = gpus[choice.index].uses_host_memory;
    return OK;
}

static status choose_device(struct backend_request *request, struct machine *machine,
                            const struct grid *grid, const struct run_settings *run) {
    request->kind = kind_for(run, true);
    if (request->kind == BACKEND_CUDA) return choose_gpu_or_cpu(request, machine, grid, run);
    if (run->device == BACKEND_AUTO)
        log_info("Running on the reference back end, the only one with fp64.");
    const int granted = gpu_waste_granted();
    gpu_waste_warn_idle(grid, granted, granted, "",
                        "These settings run on the CPU: ask Slurm for no GPUs, or set run.device = "
                        "\"cuda\"");
    return OK;
}

/* On unlike hardware, "auto" must still come out the same on every rank. */
static status create_alike(struct backend **out, const struct grid *grid,
                           struct backend_request request) {
    TRY(grid_agree(grid, backend_create(out, request)));
    int all_bf16 = (*out)->request.precision == PRECISION_BF16;
    const bool mine_bf16 = all_bf16;
    grid_host_all_reduce(grid, GRID_ALL, &all_bf16, 1, MPI_INT, MPI_LAND);
    status created = OK;
    if (mine_bf16 && !all_bf16) {
        backend_destroy(*out);
        *out = NULL;
        request.precision = PRECISION_FP32;
        created = backend_create(out, request);
    }
    TRY(grid_agree(grid, created));
    /* These two decide the sizes of collectives. */
    grid_host_all_reduce(grid, GRID_ALL, &(*out)->token_multiple, 1, MPI_INT32_T, MPI_MAX);
    grid_host_all_reduce(grid, GRID_ALL, &(*out)->loss_tokens, 1, MPI_INT32_T, MPI_MIN);
    /* Weights are gathered as they lie, and the leader plans the scratch that packed ones need. */
    int all_pack = (*out)->packed != (*out)->compute;
    grid_host_all_reduce(grid, GRID_ALL, &all_pack, 1, MPI_INT, MPI_LAND);
    if (!all_pack) (*out)->packed = (*out)->compute;
    return OK;
}

static void log_ranks(const struct grid *grid, const struct backend *backend) {
    const int ranks = grid_size(grid, GRID_ALL);
    log_info("Grid: %d data parallel x %d tensor parallel, on %s in %s.", grid_size(grid, GRID_DP),
             grid_size(grid, GRID_TP), backend_kind_name(backend->request.kind),
             precision_name(backend->request.precision));
    AUTO(buffer_free) struct buffer line = {0}, lines = {0};
    if (ranks <= MOST_RANKS_LISTED || backend->request.kind == BACKEND_CUDA ||
        grid_rank(grid, GRID_NODE) == 0)
        buffer_printf(&line, "\n  rank %d on %s: %s", grid_rank(grid, GRID_ALL), host_name().text,
                      backend->description);
    grid_host_gather(grid, GRID_ALL, &lines, line.bytes, line.size);
    if (lines.size) log_info("%s", lines.bytes + 1);
}

status binding_open(struct backend **out, struct machine *machine, const struct grid *grid,
                    const struct run_settings *run, int64_t memory) {
    const int share = cores_per_rank(grid);
    struct backend_request request = {
        .precision = run->precision,
        .threads = run->threads == SETTING_UNSET ? share : (int)run->threads,
    };
    *machine = (struct machine){.ranks = grid_size(grid, GRID_ALL),
                                .node_ranks = grid_node_ranks(grid),
                                .memory = host_memory_share(grid_size(grid, GRID_NODE))};
    machine->host_memory = machine->memory;
    grid_host_all_reduce(grid, GRID_ALL, &machine->host_memory, 1, MPI_INT64_T, MPI_MIN);
    TRY(choose_device(&request, machine, grid, run));
    grid_host_all_reduce(grid, GRID_ALL, &machine->memory, 1, MPI_INT64_T, MPI_MIN);
    if (memory != SETTING_UNSET) machine->memory = memory;
    const status created = create_alike(out, grid, request);
    if (created.code == STATUS_BAD_INPUT)
        return settings_refuse(run, "run.precision", "%s", created.message);
    TRY(created);
    if (request.kind == BACKEND_CUDA) gpu_waste_warn_starved(grid, share);

    if (run->device == BACKEND_AUTO)
        settings_note(run, "run.device", "%s", backend_kind_name(request.kind));
    if (run->precision == PRECISION_AUTO)
        settings_note(run, "run.precision", "%s", precision_name((*out)->request.precision));
    if (run->threads == SETTING_UNSET)
        settings_note(run, "run.threads", "%d", (*out)->request.threads);
    if (run->precision == PRECISION_AUTO && request.kind == BACKEND_CUDA &&
        (*out)->request.precision == PRECISION_FP32)
        log_info(
            "Not every GPU here has bf16. run.precision = \"fp16\" makes their matmuls faster.");
    return OK;
}

status binding_connect(struct backend *backend, struct grid *grid) {
    log_ranks(grid, backend);
    return grid_connect(grid, backend);
}

void binding_close(struct backend *backend, struct grid *grid) {
    grid_disconnect(grid);
    backend_destroy(backend);
}

/* ---- A job that has not been started ---- */

static int largest_divisor(int number, int most) {
    while (number % most != 0) most--;
    return most;
}

/* `gpu` is the first of `count`, or NULL on a machine that has none. */
static void imagine_gpu(struct backend_request *request, struct machine *machine,
                        const struct gpu *gpu, int count, const struct run_settings *run,
                        bool has_memory) {
    const int64_t cards = run->devices.count ? (int64_t)run->devices.count
                          : gpu              ? count
                                             : machine->node_ranks;
    const int64_t users = run->share_devices ? divide_up(machine->node_ranks, cards) : 1;
    machine->shares_cards = users > 1;
    const bool is_guessed = !gpu && !machine->card;
    if (gpu) machine->card = card_like(gpu->capability, gpu->memory);
    if (is_guessed) machine->card = card_named(usual_card);
    machine->memory = (gpu ? gpu->memory : machine->card->memory) / users;
    if (!machine->card->has_bf16 && request->precision == PRECISION_AUTO)
        request->precision = PRECISION_FP32;
    if (is_guessed && !has_memory)
        log_warning("this machine has no GPU, so the plan is for cards of %s. Name yours, as in "
                    "--gpu a100.",
                    human_bytes((double)machine->card->memory).text);
}

status binding_imagine(struct backend **out, struct machine *machine, const struct grid *grid,
                       const struct run_settings *run, int64_t memory) {
    struct gpu gpus[GPUS_MOST];
    int count = 0;
    const bool has_gpus = !machine->card && kind_for(run, true) == BACKEND_CUDA &&
                          gpus_list(gpus, &count).code == STATUS_OK;
    if (!machine->node_ranks)
        machine->node_ranks = largest_divisor(machine->ranks, has_gpus ? count : USUAL_NODE_RANKS);
    const int cores = cores_per_rank(grid) * grid_size(grid, GRID_NODE);
    const int64_t threads = run->threads;
    struct backend_request request = {
        .kind = machine->card ? BACKEND_CUDA : kind_for(run, has_gpus),
        .precision = run->precision,
        .threads =
            (int)(threads == SETTING_UNSET ? max_of(1, cores / machine->node_ranks) : threads),
    };
    machine->memory = host_memory_share(machine->node_ranks);
    machine->host_memory = INT64_MAX; /* The sbatch line asks for enough. */
    if (request.kind == BACKEND_CUDA)
        imagine_gpu(&request, machine, has_gpus ? gpus : NULL, count, run, memory != SETTING_UNSET);
    if (memory != SETTING_UNSET) machine->memory = memory;
    if (machine->card && !machine->card->has_bf16 &&
        (request.precision == PRECISION_BF16 || request.precision == PRECISION_TF32))
        return settings_refuse(
            run, "run.precision",
            "a %s has no %s.\nSet run.precision = \"fp16\", or the slower \"fp32\".",
            machine->card->title, precision_name(request.precision));
    if (machine->card && machine->card->fp8_rate == 0 && request.precision == PRECISION_FP8)
        return settings_refuse(run, "run.precision",
                               "the %s has no fp8.\nSet run.precision = \"%s\".",
                               machine->card->title, machine->card->has_bf16 ? "bf16" : "fp16");
    const status described = backend_describe(out, request);
    if (described.code == STATUS_OK) return OK;
    return settings_refuse(run, "run.precision", "%s", described.message);
}
