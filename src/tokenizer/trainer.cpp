extern "C" {
#include "tokenizer/trainer.h"
}

#include <cstdio>
#include <sentencepiece_trainer.h>

namespace {

class Texts : public sentencepiece::SentenceIterator {
  public:
    Texts(char *const *texts, size_t count) : next(texts), end(texts + count), text(*texts) {}
    bool done() const override { return next == end; }
    void Next() override { text = ++next == end ? "" : *next; }
    const std::string &value() const override { return text; }
    sentencepiece::util::Status status() const override { return {}; }

  private:
    char *const *next, *const *end;
    std::string text;
};

} // namespace

bool trainer_run(char *const *texts, size_t count, int64_t pieces, trainer_sink *sink,
                 void *context, char *why, size_t why_size) {
    try {
        const std::unordered_map<std::string, std::string> options = {
            {"vocab_size", std::to_string(pieces)},
            {"hard_vocab_limit", "false"},
            {"pad_id", "0"},
            {"eos_id", "1"},
            {"unk_id", "2"},
            {"bos_id", "-1"},
            {"character_coverage", "1"},
            {"byte_fallback", "true"},
            {"normalization_rule_name", "identity"}, /* NFKC would turn "³" into "3". */
            {"minloglevel", "2"},
        };
        Texts iterator(texts, count);
        std::string model;
        const auto trained = sentencepiece::SentencePieceTrainer::Train(options, &iterator, &model);
        if (trained.ok()) sink(context, model.data(), model.size());
        std::snprintf(why, why_size, "%s", trained.message());
        return trained.ok();
    } catch (const std::exception &error) {
        std::snprintf(why, why_size, "%s", error.what());
        return false;
    }
}
