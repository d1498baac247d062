# A conda package of the program, for rattler-build. docs/guide/install.md has the commands.
context:
  with_cuda: ${{ cuda_compiler_version != "None" }}

package:
  name: t5mpi
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  string: ${{ "cuda" if with_cuda else "cpu" }}_h${{ hash }}_0
  script:
    env:
      T5MPI_CUDA: ${{ "ON" if with_cuda else "OFF" }}
      ARCHITECTURES: ${{ cuda_architectures }}
    content:
      - cmake -G Ninja -B build/conda $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX"
        -DT5MPI_CUDA="$T5MPI_CUDA" -DCMAKE_CUDA_ARCHITECTURES="$ARCHITECTURES" -DNCCL_ROOT="$PREFIX"
      - cmake --build build/conda --parallel "$CPU_COUNT"
      - cmake --install build/conda --strip

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
    - pkg-config
    - if: with_cuda
      then: ${{ compiler("cuda") }}
  host:
    - openmpi >=5
    - hdf5 * mpi_openmpi_*
    - onednn >=3 omp_*
    - jansson
    - libcurl >=7.84
    - libgomp
    - libparquet >=22
    - libarrow
    - libsentencepiece
    - libutf8proc
    - nettle
    - pcre2
    - rapidjson
    - tomlplusplus
    - xxhash
    - zlib
    - zstd
    - if: with_cuda
      then:
        - cuda-version ${{ cuda_compiler_version }}.*
        - cuda-cudart-dev
        - cuda-cudart-static
        - libcublas-dev
        - nccl
  run:
    - onednn * omp_*
    - jansson
    - libsentencepiece
    - tomlplusplus

tests:
  - script:
      - t5mpi --version
      - t5mpi selftest run.device=cpu

about:
  summary: Trains, evaluates and runs T5 models on a grid of MPI ranks
  license: Apache-2.0
  license_file: LICENSE
