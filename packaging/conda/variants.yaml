# rattler-build's --variant overrides these.
c_compiler: [gcc]
cxx_compiler: [gxx]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
cuda_compiler: [cuda-nvcc]
cuda_compiler_version: ["13.2"] # Or None, for CPUs only.
cuda_architectures: ["75-real;80-real;90-real;100-real;120"]
