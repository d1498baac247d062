#include "engine/embedding.h"

status embedding_encode(tensor *vectors, struct session *session, const struct micro_batch *micro) {
    tensor on_device = model_embed(session->eval_model, micro);
    if (!session->params->architecture.embedder.pooling_count)
        on_device.rows = micro->source.sequences.host_offsets[micro->row_count];
    *vectors = tensor_rows(session->host_vectors, 0, on_device.rows);
    OP(session->backend, download, vectors->data, on_device.data, tensor_bytes(on_device));
    return grid_finish(session->grid);
}
