#include "settings/parts.h"

#include "base/memory.h"

// clang-format off
#define OPTION(member, rule)                                                              \
    .key = #member, .offset = offsetof(struct settings, member), .resume = RESUME_##rule, \
    .type = _Generic(((struct settings *)0)->member,                                      \
        int64_t: OPTION_INTEGER, double: OPTION_REAL, bool: OPTION_BOOLEAN,               \
        unsigned: OPTION_CHOICE, char *: OPTION_STRING, struct duration: OPTION_DURATION, \
        struct interval: OPTION_INTERVAL, struct string_list: OPTION_STRINGS,             \
        struct integer_list: OPTION_INTEGERS, struct real_pair: OPTION_PAIR,              \
        struct flag: OPTION_FLAG, struct named_paths: OPTION_NAMED_PATHS,                 \
        struct task_list: OPTION_TASKS, struct byte_size: OPTION_BYTES,                   \
        struct data_files: OPTION_FILES)
#define TASK_OPTION(member, rule) OPTION(member, rule), .per_task = true
#define CHOICES(...) .choices = (const char *const[]){__VA_ARGS__, NULL}
#define IN_RECORDS .decides = DECIDES_SCORES | DECIDES_PREDICTIONS
#define IN_PREDICTIONS .decides = DECIDES_PREDICTIONS
#define IN_METRICS .decides = DECIDES_METRICS
#define IN_DECODING .decides = DECIDES_PREDICTIONS | DECIDES_METRICS
#define AUTOMATIC .fallback = "auto", .word = "auto"
#define FRACTION .min = 0, .max = 1, .below_max = true
#define MODEL_SIZE(most) .otherwise = "the model's own", .min = 1, .max = (most)

enum { MOST_TOKENS = 65536, MOST_ROWS = 1 << 20, MOST_STEPS = 2000000000 };

const struct option_spec option_table[] = {
    {OPTION(run.output, FREE), .path = PATH_PLAIN,
     .otherwise = "runs/NAME under the working directory, for the input NAME.toml",
     .help = "The folder for checkpoints, metrics and the final model. A run that finds a "
             "checkpoint there resumes from it."},
    {OPTION(run.seed, REFUSED), IN_PREDICTIONS, .fallback = "1234",
     .help = "Decides random weights, the order of the rows, dropout and sampling."},
    {OPTION(run.device, FREE), .fallback = "auto", CHOICES("auto", "cuda", "cpu", "reference"),
     .help = "The back end. \"auto\" takes a GPU if there is one, and says so if there is not; "
             "\"reference\" is slow, plain C for checking the others."},
    {OPTION(run.devices, FREE), .fallback = "[]", .max = 1023,
     .help = "The node's GPUs to use, by local rank. An empty list means all that the job sees."},
    {OPTION(run.share_devices, FREE), .fallback = "false",
     .help = "Lets several ranks use one GPU, for trying a grid out."},
    {OPTION(run.precision, LOGGED), .fallback = "auto",
     CHOICES("auto", "fp32", "tf32", "bf16", "fp64", "fp16", "fp8", "int8"),
     .help = "The compute type, of matmul operands and saved activations. \"auto\" is bf16 where "
             "that is fast, else fp32. fp16 is for GPUs without bf16. fp8 is bf16 with fp8 "
             "operands in most of training's matmuls. int8 is for CPUs, and for commands that do not train. Only the reference back end has fp64."},
    {OPTION(run.threads, FREE), AUTOMATIC, .min = 1, .max = 4096,
     .help = "Threads per rank. \"auto\" is the rank's share of the cores that the job may use."},
    {OPTION(run.log_every, FREE), .fallback = "10", .min = 1,
     .help = "Steps between lines of the log. metrics.jsonl has every step."},
    {OPTION(run.time_limit, FREE), .otherwise = "none, or the job's under Slurm",
     .help = "Be saved and gone this long after the start, with exit status 75."},
    {OPTION(run.stall_timeout, FREE), .fallback = "30m",
     .help = "A longer wait for another rank ends the job, with a message that names that rank."},

    {OPTION(model.from, LOGGED), .path = PATH_OR_NAME,
     .help = "The weights to start from: a hub name, a Hugging Face or PEFT folder, a t5mpi run or a "
             "checkpoint. Give this or model.preset. A resume takes its checkpoint's weights."},
    {OPTION(model.revision, FREE), .otherwise = "the main branch's, as the cache has it",
     .help = "The commit of a hub model in model.from, in 40 digits. A run fills it in, and a resume "
             "refuses another."},
    {OPTION(model.preset, REFUSED),
     .help = "Start from random weights of this shape, named as on the hub without the owner, such "
             "as \"t5-small\" or \"t5-v1_1-base\"."},
    {OPTION(model.tokenizer, FREE), .path = PATH_OR_NAME, .otherwise = "the model's own",
     .help = "A SentencePiece file, a folder, a hub name or \"bytes\". A resume refuses a "
             "tokenizer whose contents differ."},
    {OPTION(model.add_tokens, REFUSED), .fallback = "[]",
     .help = "Texts that become tokens of their own, such as [\"<\", \"{\", \"\\n\"]. The embedding "
             "grows if its spare rows are too few."},
    {OPTION(model.add_characters, REFUSED), .fallback = "[\"" SETTING_AUTO_CHARACTERS "\"]",
     .help = "\"auto\" adds as tokens the characters that the training targets need and the tokenizer would lose; the run's settings then list them. With [], the model never writes them."},
    {OPTION(model.load_only, REFUSED), .fallback = "[]",
     .help = "Globs over the names of the tensors to take from model.from, such as \"encoder.*\". "
             "The others are randomly initialized, and may change size."},
    {OPTION(model.load_skip, REFUSED), .fallback = "[]",
     .help = "Globs over the names of tensors that are randomly initialized, and may change size."},
    {OPTION(model.arrays, LOGGED), .fallback = "{}", .path = PATH_PLAIN,
     .help = "Tensors that start from .npy files. On a resume, the files may only have moved."},
    {OPTION(model.tie_embeddings, REFUSED), .otherwise = "the model's own",
     .help = "Whether the output head is the embedding. A head that is untied starts as its copy."},
    {OPTION(model.freeze, REFUSED), .fallback = "[]",
     .help = "Globs over the names of tensors that do not learn, such as \"encoder.*\"."},
    {OPTION(model.d_model, REFUSED), MODEL_SIZE(65536),
     .help = "The width of the residual stream."},
    {OPTION(model.d_ff, REFUSED), MODEL_SIZE(1 << 20),
     .help = "The width of the feed-forward layers."},
    {OPTION(model.d_kv, REFUSED), MODEL_SIZE(1024), .help = "The size of an attention head."},
    {OPTION(model.heads, REFUSED), MODEL_SIZE(1024), .help = "Attention heads per layer."},
    {OPTION(model.encoder_layers, REFUSED), MODEL_SIZE(1024), .help = "Layers of the encoder."},
    {OPTION(model.decoder_layers, REFUSED), MODEL_SIZE(1024), .help = "Layers of the decoder."},
    {OPTION(model.vocab_size, REFUSED), .otherwise = "the model's own", .min = 2, .max = 1 << 22,
     .help = "Rows of the embedding; at least as many as the tokenizer has entries."},
    {OPTION(model.experts, REFUSED), MODEL_SIZE(2048),
     .help = "Experts in each MoE layer, which is every second layer of a Switch preset."},
    {OPTION(model.encoder_attention, REFUSED), .fallback = "auto", CHOICES("auto", "local", "transient-global"),
     .help = "Turns a T5 or mT5 into that kind of LongT5, whose encoder reads long sources. \"auto\" keeps the model's own."},
    {OPTION(model.local_radius, REFUSED), .otherwise = "the model's own, or 127", .min = 0, .max = 1 << 20,
     .help = "How many tokens to each side a token of LongT5's encoder sees."},
    {OPTION(model.global_block_size, REFUSED), .otherwise = "the model's own, or 16", .min = 1, .max = 1 << 20,
     .help = "How many tokens are summed into each global token of a transient-global LongT5."},
    {OPTION(model.dropout, UNTIL_FINISHED), FRACTION, .otherwise = "the model's own",
     .help = "The dropout rate in training."},
    {OPTION(model.expert_capacity, UNTIL_FINISHED), .otherwise = "the model's own", .min = 1,
     .max = 1 << 30, .help = "How many tokens of one row a Switch expert serves. Later ones skip the layer."},
    {OPTION(model.router_jitter, UNTIL_FINISHED), FRACTION, .otherwise = "the model's own",
     .help = "In training, each input of a Switch router is multiplied by 1 plus or minus up to this."},
    {OPTION(model.router_aux_loss, UNTIL_FINISHED), .max = 100, .otherwise = "the model's own",
     .help = "The weight of the load-balancing loss, which spreads a row's tokens over the "
             "experts."},
    {OPTION(model.router_z_loss, UNTIL_FINISHED), .max = 100, .otherwise = "the model's own",
     .help = "The weight of the penalty on the squared log of a router's softmax sum."},

    {OPTION(grid.model, FREE), AUTOMATIC, .min = 1, .max = 1024,
     .help = "The tensor parallel size: the ranks that split one replica of the model. It must "
             "divide the number of ranks, and the quotient is the data parallel size."},
    {OPTION(grid.shard, FREE), .fallback = "auto", CHOICES("auto", "none", "optimizer", "parameters"),
     .help = "What the data parallel replicas shard. \"optimizer\" is ZeRO-1: optimizer state and "
             "master weights. \"parameters\" is ZeRO-3 or FSDP: weights and gradients too."},
    {OPTION(grid.recompute, FREE), .fallback = "auto", CHOICES("auto", "none", "layers"),
     .help = "Activation checkpointing. \"layers\" keeps only each sublayer's input, and "
             "recomputes the rest in the backward pass. It changes only memory and speed."},
    {OPTION(grid.sequence_parallel, FREE), AUTOMATIC,
     .help = "In training, the tensor parallel ranks also divide the tokens between sublayers, so "
             "that none repeats a norm or saves a whole residual. It changes only memory and speed."},
    {OPTION(grid.memory, FREE), AUTOMATIC, .min = 1,
     .help = "The memory of one rank, within which the other \"auto\" settings are chosen. \"auto\" "
             "is the rank's share of all of its GPU, or of nine tenths of its node."},
    {OPTION(grid.reserve, FREE), AUTOMATIC,
     .help = "The part of grid.memory that a GPU leaves to the driver, cuBLAS and NCCL. \"auto\" is "
             "1 GiB, and for each axis that has several ranks 1.5 GiB more, or 128 MiB on shared GPUs."},
    {OPTION(grid.network, FREE), AUTOMATIC, .per_second = true, .min = 1e6,
     .help = "The bandwidth out of one node, over all its network cards, by which training on GPUs "
             "is planned. `t5mpi selftest` on two or more nodes measures it. \"auto\" takes a plan "
             "that suits both 25GB/s and 400GB/s, and gives its time for the first."},
    {OPTION(grid.reduce_precision, LOGGED), .fallback = "full", CHOICES("full", "bf16"),
     .help = "The type in which replicas add up their gradients. \"bf16\" halves the bytes for a "
             "slow network, but rounds at every rank. It needs a run in bf16."},

    {TASK_OPTION(data.train, FREE), .fallback = "[]", .path = PATH_GLOB,
     .help = "The rows to train on. A resume refuses files whose contents differ."},
    {TASK_OPTION(data.train_subset, REFUSED), .above_min = true, .max = 1e15, .otherwise = "all rows",
     .help = "Train on only this share of data.train or, above 1, this many rows, drawn by run.seed. "
             "Smaller subsets lie inside larger ones, and rows with the same source stay together."},
    {TASK_OPTION(data.validation, FREE), .fallback = "[]", .path = PATH_GLOB,
     .help = "The rows to evaluate on."},
    {TASK_OPTION(data.validation_split, REFUSED), .max = 1e9,
     .help = "In place of data.validation: hold this share of data.train out for it or, from 1 up, "
             "this many rows. Rows with the same source stay on one side."},
    {TASK_OPTION(data.test, FREE), .fallback = "[]", .path = PATH_GLOB,
     .help = "Rows that are scored once, with the best weights, when training ends. eval.max_rows "
             "does not shorten them."},
    {TASK_OPTION(data.encoding, FREE), .otherwise = "UTF-8",
     .help = "The encoding of data files that have no byte order mark, as iconv names it. Excel's "
             "plain \"CSV\" is \"windows-1252\" in the West."},
    {TASK_OPTION(data.columns, FREE), .fallback = "[]", .allows_repeats = true,
     .help = "The names of all columns, in order, for tables that have no header."},
    {TASK_OPTION(data.records, REFUSED),
     .help = "Where the rows are in a nested JSON file, such as \"data[].paragraphs[].qas[]\". "
             "They see their parents' fields."},
    {TASK_OPTION(data.source, REFUSED), .fallback = "source_text",
     .help = "The model's input: a column, a path, or a template such as \"question: {question} "
             "context: {context}\"."},
    {TASK_OPTION(data.target, REFUSED), .fallback = "target_text",
     .help = "The wanted output, written likewise. A path with several values, such as "
             "\"answers[].text\", trains on the first and evaluates against all."},
    {TASK_OPTION(data.choices, LOGGED), .fallback = "[]", .allows_repeats = true,
     .help = "The answers to choose from in place of decoding: texts, such as [\"no\", \"yes\"]; "
             "templates, such as [\"{a}\", \"{b}\"]; or one path, such as \"options[]\". A target "
             "that is a whole number is an index into them."},
    {TASK_OPTION(data.source_prefix, REFUSED), IN_RECORDS,
     .help = "A text that is tokenized alone and put before every source, such as \"[S2S]\"."},
    {TASK_OPTION(data.max_source_tokens, REFUSED), IN_RECORDS, .fallback = "512", .min = 2,
     .max = MOST_TOKENS,
     .help = "A longer source is cut to this many tokens, with the end token."},
    {TASK_OPTION(data.truncate, REFUSED), .otherwise = "the source's end is cut",
     .help = "The field of data.source that gives way in a source that is too long, so that the "
             "rest of the template stays."},
    {TASK_OPTION(data.max_target_tokens, REFUSED), IN_RECORDS, .fallback = "512", .min = 2,
     .max = MOST_TOKENS,
     .help = "A longer target is cut to this many tokens, with the end token."},
    {TASK_OPTION(data.objective, REFUSED), .fallback = "supervised",
     CHOICES("supervised", "span_corruption", "prefix_lm", "ul2", "contrastive"),
     .help = "What to learn. \"contrastive\" trains an embedder to match each source with its "
             "target. The three for pretraining join the source texts, cut them into chunks, and "
             "make each chunk a row by hiding part of it."},
    {TASK_OPTION(data.negatives, REFUSED), .fallback = "[]",
     .help = "Under a contrastive objective: hard negatives, each written like data.target."},
    {TASK_OPTION(data.noise_density, REFUSED), .fallback = "0.15", FRACTION, .above_min = true,
     .help = "The share of tokens that span corruption hides."},
    {TASK_OPTION(data.mean_span, REFUSED), .fallback = "3", .min = 1, .max = MOST_TOKENS,
     .help = "The mean length of a hidden span."},
    {TASK_OPTION(data.shuffle, REFUSED), .fallback = "true",
     .help = "Take the rows in a new order each epoch. With false, they come in file order."},
    {OPTION(data.query_prompt, REFUSED), .otherwise = "the model's prompt named \"query\"",
     .help = "Under a contrastive objective: a text that is joined to the start of each source."},
    {OPTION(data.document_prompt, REFUSED), .otherwise = "the model's prompt named \"document\"",
     .help = "The same for each target and negative."},
    {OPTION(data.workers, FREE), .fallback = "2", .min = 1, .max = 1024,
     .help = "Threads of each rank that tokenize and build batches."},
    {OPTION(data.cache, FREE), .path = PATH_PLAIN, .otherwise = "cache in run.output",
     .help = "The folder for tokenized training data. Runs may share one."},
    {OPTION(data.mixture, FREE), .fallback = "[]",
     .help = "Several tasks, each a [[data.mixture]] table with a name, a rate (a weight, or "
             "\"size\" by default) and its own keys from data.train to data.shuffle. A resume "
             "refuses tasks that give other rows."},
    {OPTION(data.mixture_temperature, REFUSED), .fallback = "1", .min = 0.1, .max = 1e6,
     .help = "A rate of \"size\" is the task's rows to the power of one over this."},
    {OPTION(data.mixture_cap, REFUSED), .min = 1, .otherwise = "no cap",
     .help = "A rate of \"size\" counts at most this many rows."},

    {OPTION(train.batch_size, REFUSED), .fallback = "8", .min = 1, .max = MOST_ROWS,
     .help = "The global batch: rows per update, over all ranks. An epoch's last batch may be "
             "smaller."},
    {OPTION(train.batch_tokens, REFUSED), .min = 2, .max = 1 << 26,
     .help = "Packing, instead of train.batch_size: each update takes as many rows as hold this "
             "many source tokens."},
    {OPTION(train.accumulate, LOGGED), AUTOMATIC, .min = 1, .max = MOST_ROWS,
     .help = "Gradient accumulation: micro-batches per update. More of them need less memory, and "
             "give the same result to rounding."},
    {OPTION(train.epochs, LOGGED), .above_min = true, .max = 1e6,
     .otherwise = "3.0, unless train.steps is given",
     .help = "Passes over the data, whole or not. A file gives this or train.steps, and an "
             "override of either replaces the other."},
    {OPTION(train.steps, LOGGED), .max = MOST_STEPS,
     .help = "Updates to make, instead of train.epochs. 0 only loads and exports the model."},
    {OPTION(train.label_smoothing, UNTIL_FINISHED), .fallback = "0", FRACTION,
     .help = "The share of each target's probability that is spread over the other tokens."},
    {OPTION(train.z_loss, UNTIL_FINISHED), .fallback = "0",
     .help = "The weight of a penalty on the squared log of the softmax's sum. T5X uses 1e-4."},
    {OPTION(train.temperature, UNTIL_FINISHED), .fallback = "0.05", .min = 1e-4, .max = 1e4,
     .help = "Divides the cosines in a contrastive loss. It is one over sentence-transformers' "
             "scale."},

    {OPTION(optimizer.name, REFUSED), .fallback = "adamw", CHOICES("adamw", "adafactor"),
     .help = "AdamW as in PyTorch, or Adafactor as in T5X."},
    {OPTION(optimizer.learning_rate, UNTIL_FINISHED), .otherwise = "1e-4, or 1e-3 with Adafactor",
     .help = "The learning rate at the end of the warm-up."},
    {OPTION(optimizer.schedule, UNTIL_FINISHED), .fallback = "constant",
     CHOICES("constant", "linear", "cosine", "inverse_sqrt"),
     .help = "How the rate falls after the warm-up. \"linear\" and \"cosine\" reach 0 at the end; "
             "\"inverse_sqrt\" halves in three times the warm-up's length, or with none in 30,000 steps."},
    {OPTION(optimizer.warmup_steps, UNTIL_FINISHED), .fallback = "0", .max = MOST_STEPS,
     .help = "The length of the warm-up."},
    {OPTION(optimizer.warmup, UNTIL_FINISHED), .fallback = "linear", CHOICES("linear", "constant"),
     .help = "In the warm-up, the rate rises from 0, or stays constant as in T5X's pretraining."},
    {OPTION(optimizer.betas, UNTIL_FINISHED), .fallback = "[0.9, 0.999]", FRACTION,
     .help = "AdamW's decay rates for the mean of the gradient and of its square."},
    {OPTION(optimizer.epsilon, UNTIL_FINISHED), .fallback = "1e-8", .above_min = true,
     .help = "Added to AdamW's denominator."},
    {OPTION(optimizer.weight_decay, UNTIL_FINISHED), .fallback = "0",
     .help = "Times the learning rate, the share by which weights shrink in each step. It applies "
             "to the tensors that the Hugging Face Trainer decays."},
    {OPTION(optimizer.clip_norm, UNTIL_FINISHED), .otherwise = "1.0, or 0 with Adafactor",
     .help = "Scale the gradient down when its global norm exceeds this; 0 turns clipping off."},
    {OPTION(optimizer.scale_by_parameter, UNTIL_FINISHED), .fallback = "true",
     .help = "Adafactor multiplies each tensor's update by the root mean square of that tensor."},

    {OPTION(lora.from, LOGGED), .path = PATH_PLAIN,
     .help = "A PEFT folder whose adapter is trained on. It gives the defaults of this table, and "
             "only the dropout may differ. On a resume, it may only have moved."},
    {OPTION(lora.rank, REFUSED), .otherwise = "0", .max = 4096,
     .help = "Trains only adapters of this rank, and leaves the model as it is; 0 turns LoRA off."},
    {OPTION(lora.alpha, REFUSED), .otherwise = "the rank", .above_min = true, .max = 1e6,
     .help = "An adapter's output is multiplied by this over the rank."},
    {OPTION(lora.dropout, UNTIL_FINISHED), FRACTION, .otherwise = "0",
     .help = "The dropout rate on an adapter's input."},
    {OPTION(lora.targets, REFUSED), .otherwise = "q and v",
     .help = "The linear layers that get adapters, by the ends of their names: \"q\", \"wo\" or "
             "\"EncDecAttention.k\", say."},

    {OPTION(checkpoint.every, LOGGED), .fallback = "30m", .min = 1,
     .help = "How often to save. A run also saves when it stops and when it ends."},
    {OPTION(checkpoint.keep, LOGGED), .fallback = "2", .word = "all", .min = 1,
     .help = "How many of the newest checkpoints to keep, besides the best."},
    {OPTION(checkpoint.at_start, LOGGED), .fallback = "false", .help = "Also save step 0."},
    {OPTION(checkpoint.background, FREE), .fallback = "true",
     .help = "Go on training while a routine save is written, where the host has memory for a "
             "snapshot."},
    {OPTION(checkpoint.writers_per_node, FREE), .fallback = "1", .min = 1, .max = 64,
     .help = "How many ranks of each node write a checkpoint. More may help where one process "
             "cannot fill the node's link to the file system."},

    {OPTION(eval.every, LOGGED), .fallback = "epoch", .min = 1, .counts_steps_only = true,
     .help = "How often to evaluate on data.validation. A run also evaluates when it ends."},
    {OPTION(eval.metrics, LOGGED), .fallback = "loss",
     CHOICES("loss", "exact_match", "bleu", "chrf", "rouge", "squad", "accuracy", "f1", "matthews",
             "pearson", "spearman", "mrr", "ndcg"),
     .help = "What to measure. The loss is always given, and with data.choices the default adds "
             "accuracy. mrr and ndcg rank the rows; the others need a prediction for each."},
    {OPTION(eval.bleu_tokenizer, LOGGED), IN_METRICS, .fallback = "13a", CHOICES("13a", "intl", "zh", "char"),
     .help = "How BLEU splits text into words, named as in sacreBLEU."},
    {OPTION(eval.group_by, LOGGED),
     .help = "Rows that agree in this column are one input with several references or, for mrr "
             "and ndcg, the documents of one query."},
    {OPTION(eval.keep, FREE), .fallback = "[]",
     .help = "Columns to copy into each record of an evaluation."},
    {OPTION(eval.breakdown, FREE), .fallback = "[]",
     .help = "Columns for each of whose values, up to 1,000, the scores are also given."},
    {OPTION(eval.cutoff, LOGGED), .fallback = "10", .word = "all", .min = 1,
     .help = "The ranks that count in mrr and ndcg."},
    {OPTION(eval.max_rows, LOGGED), .min = 1, .otherwise = "all rows",
     .help = "Evaluate only this many rows, from the start. A group of eval.group_by that begins "
             "in them keeps all its references."},
    {OPTION(eval.max_source_tokens, LOGGED), .min = 2, .max = MOST_TOKENS,
     .otherwise = "data.max_source_tokens",
     .help = "The limit on sources in evaluation, where it differs from training."},
    {OPTION(eval.best, LOGGED), .fallback = "loss",
     .help = "The score that picks the best checkpoint: a field that eval.metrics gives, such as "
             "\"bleu\", \"rougeL\" or \"squad_f1\". In a mixture, \"task/field\" is one "
             "task's, and a bare field the mean over the tasks."},
    {OPTION(eval.patience, LOGGED), .fallback = "0",
     .help = "Finish after this many evaluations without a better score; 0 turns that off."},

    {OPTION(decode.from_model, LOGGED), .fallback = "false",
     .help = "Take the keys that are not set here from the model's generation_config.json."},
    {OPTION(decode.beams, LOGGED), IN_DECODING, .fallback = "1", .min = 1, .max = 1024,
     .help = "The width of the beam search; 1 is greedy."},
    {OPTION(decode.candidates, LOGGED), IN_PREDICTIONS, .fallback = "1", .min = 1, .max = 1024,
     .help = "Outputs per input, best first: at most decode.beams, unless sampling."},
    {OPTION(decode.length_penalty, LOGGED), IN_DECODING, .fallback = "1", .min = -100, .max = 100,
     .help = "A beam's score is its log-probability over its length to this power."},
    {OPTION(decode.repetition_penalty, LOGGED), IN_DECODING, .fallback = "1", .above_min = true,
     .help = "Above 1, tokens that are already in the output become less likely."},
    {OPTION(decode.no_repeat_ngram, LOGGED), IN_DECODING, .fallback = "0", .max = MOST_TOKENS,
     .help = "No run of this many tokens comes twice in an output; 0 turns that off."},
    {OPTION(decode.min_tokens, LOGGED), IN_DECODING, .fallback = "0", .max = MOST_TOKENS,
     .help = "The end token cannot come until an output has this many tokens."},
    {OPTION(decode.max_tokens, LOGGED), IN_DECODING, .min = 1, .max = MOST_TOKENS,
     .otherwise = "data.max_target_tokens",
     .help = "The most tokens in an output, with the end token."},
    {OPTION(decode.sample, LOGGED), IN_DECODING, .fallback = "false",
     .help = "Draw each token at random, by run.seed. It needs decode.beams = 1."},
    {OPTION(decode.temperature, LOGGED), IN_DECODING, .fallback = "1", .above_min = true,
     .help = "Sampling divides the logits by this."},
    {OPTION(decode.top_k, LOGGED), IN_DECODING, .fallback = "50", .max = 1 << 24,
     .help = "Sampling draws from this many of the likeliest tokens; 0 means all."},
    {OPTION(decode.top_p, LOGGED), IN_DECODING, .fallback = "1", .above_min = true, .max = 1,
     .help = "Sampling draws from the fewest likeliest tokens that have this much probability."},
    {OPTION(decode.choice_end_token, LOGGED), .fallback = "true",
     .help = "Whether the end token counts in the log-probability of one of data.choices. "
             "lm-evaluation-harness leaves it out."},
    {OPTION(decode.normalize_choices, LOGGED), .fallback = "none", CHOICES("none", "tokens", "characters"),
     .help = "The length by which a choice's log-probability is divided before they are compared."},
    {OPTION(decode.batch_size, FREE), .fallback = "64", .min = 1, .max = MOST_ROWS,
     .help = "Rows that one replica decodes at a time, with continuous batching. It sizes the KV "
             "cache, and changes only memory and speed."},

    {OPTION(predict.input, FREE), .fallback = "[]", .path = PATH_GLOB,
     .help = "The rows that predict, score, rank and embed read, through data.source."},
    {OPTION(predict.keep, FREE), IN_RECORDS, .fallback = "[]",
     .help = "Columns to copy into each record."},
    {OPTION(predict.column, FREE), .fallback = "prediction",
     .help = "The name of the prediction in each record. Name the targets' column, and keep the "
             "sources', to make training data."},
    {OPTION(predict.unique, FREE), .fallback = "false",
     .help = "Makes predict skip a row whose source an earlier row has."},
    {OPTION(predict.output, FREE), .path = PATH_PLAIN,
     .otherwise = "predictions.jsonl in run.output, or for score scores.jsonl",
     .help = "The file that predict and score write: .jsonl, .csv, .tsv or .txt. Neither "
             "replaces the other's file, or data. embed writes .npy, .h5 or .safetensors."},

    {OPTION(rank.tokens, LOGGED), .fallback = "[\"true\", \"false\"]", .allows_repeats = true,
     .help = "With two, as in monoT5, a pair's score is the log-probability of the first among "
             "them. With one, as RankT5's \"<extra_id_10>\", it is that token's logit."},
    {OPTION(rank.queries, FREE), .fallback = "[]", .path = PATH_GLOB,
     .help = "The queries' ids and texts. With these and rank.documents, predict.input is a TREC "
             "run, and data.source may use {query} and {document}."},
    {OPTION(rank.documents, FREE), .fallback = "[]", .path = PATH_GLOB,
     .help = "The documents' ids and texts. Only those that the run needs are kept in memory."},
    {OPTION(rank.query_id, FREE), .otherwise = "query_id; in rank.queries, _id",
     .help = "The column of a query's id. Without it, a .tsv of rank.queries has no header: each "
             "line is an id, a tab and a text."},
    {OPTION(rank.document_id, FREE), .otherwise = "document_id; in rank.documents, _id",
     .help = "The same for a document."},
    {OPTION(rank.query_text, FREE), .fallback = "text",
     .help = "The column or template of a text in rank.queries."},
    {OPTION(rank.document_text, FREE), .fallback = "text",
     .help = "The same in rank.documents, such as \"{title} {text}\"."},
    {OPTION(rank.depth, FREE), .fallback = "all", .word = "all", .min = 1,
     .help = "How many of each query's best documents to take from a TREC run."},
    {OPTION(rank.qrels, FREE), .path = PATH_PLAIN,
     .help = "Judgments of relevance, in TREC's or BEIR's format. rank then prints mrr and ndcg."},
    {OPTION(rank.tag, FREE), .fallback = "t5mpi", .help = "The last column of a TREC run that is written."},

    {OPTION(embed.pooling, FREE), .fallback = "auto", CHOICES(EMBED_POOLING_NAMES),
     .help = "How a row's tokens become one vector. \"auto\" is a sentence-transformers folder's own "
             "modules, else \"mean\"; any other leaves those modules out. \"none\" gives a vector "
             "for each token."},
    {OPTION(embed.form, FREE), .fallback = "auto",
     CHOICES("auto", "text", "prott5", "prostt5", "prostt5-3di", "ankh", "flux", "sd3", "cogvideox", "pixart", "wan"),
     .help = "How rows are tokenized and padded: as text, as a protein model reads them, or as a "
             "diffusion model's captions. \"auto\" is a protein's form for FASTA or a protein "
             "model, else \"text\"."},
    {OPTION(embed.normalize, FREE), .fallback = "false",
     .help = "Scale each vector to length 1, so that dot products are cosines."},
    {OPTION(embed.prompt, FREE), .allows_empty = true, .otherwise = "the folder's default prompt, if it has one",
     .help = "A text that is joined to the start of each row, such as \"query: \"."},
    {OPTION(embed.prompt_name, FREE),
     .help = "One of a sentence-transformers folder's prompts, in place of embed.prompt."},
    {OPTION(embed.rare_residues, FREE), .allows_empty = true, .otherwise = "\"UZO\", or none for Ankh and 3Di",
     .help = "The characters of a protein that are read as X."},
    {OPTION(embed.key, FREE), .allows_empty = true, .otherwise = "the header of a FASTA file, else none",
     .help = "A column or template that names each row in the output. No two rows may have the same "
             "key. \"\" stores none."},
    {OPTION(embed.layout, FREE), .fallback = "auto", CHOICES("auto", "matrix"),
     .help = "\"auto\" gives each protein a dataset of its own in HDF5, as ProtTrans does. "
             "\"matrix\" puts them in one, like all other vectors."},
    {OPTION(embed.dtype, FREE), .fallback = "fp32", CHOICES("fp32", "fp16", "bf16", "fp64"),
     .help = "The type in which vectors are stored, whatever run.precision is."},
    {OPTION(embed.batch_tokens, FREE), AUTOMATIC, .min = 1, .max = MOST_ROWS,
     .help = "Tokens that one replica encodes at a time, unless a row has more. It changes only "
             "memory and speed."},
};
// clang-format on

const size_t option_count = COUNT_OF(option_table);
