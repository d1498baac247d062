/* The parts are a TREC run, the texts of its queries and documents, and judgments. */
#include "fuzz.h"

#include "base/auto.h"
#include "io/table/trec.h"

#include <jansson.h>

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    AUTO_FREE char *run_path = fuzz_write("first.trec", &parts[0]);
    AUTO_FREE char *texts_path = fuzz_write("texts.tsv", &parts[1]);
    AUTO_FREE char *qrels_path = fuzz_write("qrels", &parts[2]);
    const struct data_files files = {.paths = {&texts_path, .count = 1}};
    const struct trec_texts texts = {"rank.documents", .files = &files};
    AUTO(trec_run_free) struct trec_run run = {0};
    if (fuzz_accepted(
            trec_run_read(&run, &(struct data_files){.paths = {&run_path, .count = 1}}, 2)) &&
        fuzz_accepted(trec_run_read_texts(&run, texts, texts)))
        for (const struct trec_pair *pair = run.pairs; pair < run.pairs + run.count; pair++) {
            fuzz_require_utf8(run.queries.texts[pair->query]);
            fuzz_require_utf8(run.documents.texts[pair->document]);
        }
    json_auto_t *qrels = NULL;
    fuzz_accepted(trec_qrels_read(&qrels, qrels_path));
}
