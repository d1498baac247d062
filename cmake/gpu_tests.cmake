# The tests that need real GPUs: `ctest -L one-gpu` and `ctest -L two-gpus`. They need only t5mpi,
# so every build has them. Each is skipped when t5mpi refuses for want of hardware, and `ctest -V`
# shows that reason.

enable_testing()

set(hardware_refusals "has no GPU: " "ranks but only [0-9]+ GPU" "which needs sm_8[09]"
                      "has no fp8 kernels")
set(launch_anywhere OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
                    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_odls_base_sigkill_timeout=0
                    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)

# gpu_test(NAME LABEL RANKS [key=value ...])
function(gpu_test name label ranks)
    add_test(NAME gpu_${name}
             COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:t5mpi>
                     selftest run.device=cuda ${ARGN})
    set_tests_properties(gpu_${name} PROPERTIES LABELS ${label} RESOURCE_LOCK gpus TIMEOUT 600
                         SKIP_REGULAR_EXPRESSION "${hardware_refusals}"
                         ENVIRONMENT "${launch_anywhere}")
endfunction()

foreach(precision fp32 tf32 bf16 fp16 fp8)
    gpu_test(ops_in_${precision} one-gpu 1 run.precision=${precision})
endforeach()
gpu_test(shared_by_a_2x2_grid one-gpu 4 grid.model=2 run.devices=[0] run.share_devices=true)
gpu_test(data_axis two-gpus 2 grid.model=1)
gpu_test(model_axis two-gpus 2 grid.model=2)
