/* hardware.h: the values of run.device and run.precision, in the order of the option table. */
#pragma once

/* Auto is resolved before a back end is made. */
enum backend_kind { BACKEND_AUTO, BACKEND_CUDA, BACKEND_CPU, BACKEND_REFERENCE };

enum precision {
    PRECISION_AUTO,
    PRECISION_FP32,
    PRECISION_TF32,
    PRECISION_BF16,
    PRECISION_FP64,
    PRECISION_FP16,
    PRECISION_FP8, /* bf16, but for some of training's matmuls. */
    PRECISION_INT8 /* bf16, but for the matmuls with weights. It cannot train. */
};
