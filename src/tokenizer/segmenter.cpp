extern "C" {
#include "tokenizer/segmenter.h"
}

#include <cstdio>
#include <memory>
#include <sentencepiece_processor.h>
#include <vector>

struct segmenter {
    sentencepiece::SentencePieceProcessor processor;
};

segmenter *segmenter_create(const char *model, size_t size, char *why, size_t why_size) {
    try {
        auto made = std::make_unique<segmenter>();
        const auto loaded = made->processor.LoadFromSerializedProto({model, size});
        if (loaded.ok()) return made.release();
        std::snprintf(why, why_size, "%s", loaded.message());
    } catch (const std::exception &error) {
        std::snprintf(why, why_size, "%s", error.what());
    }
    return nullptr;
}

void segmenter_destroy(segmenter *segmenter) { delete segmenter; }

void segmenter_run(const segmenter *segmenter, const char *text, size_t size, segmenter_sink *sink,
                   void *context) {
    std::vector<int32_t> ids;
    /* A model that has loaded encodes any bytes. */
    segmenter->processor.Encode({text, size}, &ids).IgnoreError();
    sink(context, ids.data(), ids.size());
}
