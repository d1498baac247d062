# Everything that the build needs, compilers included, for a machine where you are not root.
# docs/guide/install.md has the commands.
name: t5mpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - openmpi >=5
  - hdf5 * mpi_openmpi_*
  - onednn >=3 omp_*
  - jansson
  - libcurl >=7.84
  - libparquet >=22
  - libsentencepiece
  - libutf8proc
  - nettle
  - pcre2
  - rapidjson
  - tomlplusplus
  - xxhash
  - zlib
  - zstd
  - cmocka # Only for the tests.
