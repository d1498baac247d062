/* trec.h: TREC's runs and judgments, and a run joined with its texts as rows of a table. */
#pragma once
#include "io/table/reader.h"

/* Distinct ids, numbered in the order of their first use. Zeroed, it is empty. */
struct trec_ids {
    struct json_t *numbers;
    const char **ids;
    char **texts; /* NULL where none has been read. */
    size_t count, capacity;
};

/* The id's number. It is added if it is new. */
int32_t trec_ids_add(struct trec_ids *ids, const char *id);
/* Or -1. */
int32_t trec_ids_find(const struct trec_ids *ids, const char *id);
void trec_ids_free(struct trec_ids *ids);

/* As rows, the pairs have the columns query_id, document_id, query and document. Zeroed, it is
 * empty. */
struct trec_run {
    struct string_list paths;
    struct trec_ids queries, documents;
    struct trec_pair {
        int32_t query, document, file;
        int64_t line;
        double score;
    } * pairs; /* By query, best first. */
    size_t count, capacity;
};

/* Takes each query's best `depth` documents, or all if that is negative. A line has a query, "Q0",
 * a document, a rank, a score and a tag; or, as MS MARCO's, a query, a document and a rank. */
status trec_run_read(struct trec_run *run, const struct data_files *files, int64_t depth);
void trec_run_free(struct trec_run *run);
/* For a table_file that has a `run`. */
extern const struct table_reader trec_run_reader;

/* Gives a new object that maps each query to an object of its judged documents' relevance. A line
 * has a query, an iteration, a document and its relevance; or, as BEIR's, no iteration. */
status trec_qrels_read(struct json_t **qrels, const char *path);

/* ---- trec_texts.c ---- */

/* Where the texts of the queries, or of the documents, are. */
struct trec_texts {
    const char *setting; /* That names the files. */
    const struct data_files *files;
    const char *id, *text; /* Patterns. Without `id`, a .tsv has no header, and others use "_id". */
    const char *encoding;
};

/* Reads the texts that the run needs, and refuses if one is missing. */
status trec_run_read_texts(struct trec_run *run, struct trec_texts queries,
                           struct trec_texts documents);
