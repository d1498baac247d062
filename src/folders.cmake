# Each folder is a library. It may use the folders that it names here, and those that they use;
# nothing else says so. A folder comes after all that it uses, so there is no circle.

t5mpi_folder(base LIBRARIES m Threads::Threads Iconv::Iconv PkgConfig::jansson PkgConfig::utf8proc
             PkgConfig::xxhash)
t5mpi_folder(metrics USES base LIBRARIES PkgConfig::pcre2)
t5mpi_folder(settings USES metrics LIBRARIES tomlplusplus::tomlplusplus)

# Files and text
t5mpi_folder(io USES base LIBRARIES PkgConfig::zlib PkgConfig::zstd PkgConfig::nettle)
t5mpi_folder(io/arrow WITH shim USES io LIBRARIES ${CMAKE_DL_LIBS}) # See cmake/arrow.cmake.
t5mpi_folder(io/tfrecord USES io)
t5mpi_folder(io/table USES io/arrow io/tfrecord LIBRARIES rapidjson)
t5mpi_folder(io/tensors USES io)
t5mpi_folder(io/hub USES io/tensors LIBRARIES PkgConfig::curl)
t5mpi_folder(tokenizer USES base LIBRARIES PkgConfig::sentencepiece PkgConfig::pcre2
             PkgConfig::nettle)

# Devices and ranks. The sources that need CUDA are linked last; see cmake/cuda.cmake.
t5mpi_folder(backend WITH reference cpu cpu/vector cuda USES base LIBRARIES OpenMP::OpenMP_C dnnl)
t5mpi_folder(backend/check USES backend)
t5mpi_folder(watchdog USES base LIBRARIES MPI::MPI_C)
t5mpi_folder(grid USES backend watchdog)
t5mpi_folder(device USES grid settings)

# Training data
t5mpi_folder(data/rows USES grid io/table tokenizer)
t5mpi_folder(data/cache USES data/rows)
t5mpi_folder(data/batch USES data/rows)
t5mpi_folder(data USES data/cache data/batch settings)

# The model
t5mpi_folder(arch WITH families USES backend io/table)
t5mpi_folder(param USES arch grid)
t5mpi_folder(model/layers USES param data/batch)
t5mpi_folder(model USES model/layers)
t5mpi_folder(generate USES model)
t5mpi_folder(optim USES param settings)

# Stored weights
t5mpi_folder(checkpoint USES param tokenizer LIBRARIES HDF5::HDF5)
t5mpi_folder(weights/transform USES model io/tensors)
t5mpi_folder(weights/hf USES model io/tensors tokenizer)
t5mpi_folder(weights/t5x USES model io/tensors)
t5mpi_folder(weights/peft USES weights/hf weights/transform)
t5mpi_folder(weights USES checkpoint weights/peft weights/t5x io/hub device)

# Jobs
t5mpi_folder(report USES checkpoint metrics settings)
t5mpi_folder(job USES grid)
t5mpi_folder(version USES backend LIBRARIES MPI::MPI_C HDF5::HDF5 PkgConfig::curl)
t5mpi_folder(engine USES generate optim weights backend/check job)
t5mpi_folder(infer USES engine data metrics)
t5mpi_folder(embed USES infer)
t5mpi_folder(train USES infer report version)
t5mpi_folder(diagnostics USES engine)
t5mpi_folder(cli USES embed train diagnostics)
