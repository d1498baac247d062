"""For Spack 1.0 or later. docs/guide/install.md has the commands."""

from pathlib import Path

from spack.package import conflicts, depends_on, license, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class T5mpi(CMakePackage, CudaPackage):  # type: ignore[misc]
    """Trains, evaluates and runs T5 models on a grid of MPI ranks."""

    git = Path(__file__).resolve().parents[5].as_uri()  # The checkout that holds this file.

    license("Apache-2.0")

    version("main", branch="main")

    variant("parquet", default=True, description="Read Parquet and Arrow files")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("rapidjson", type="build")

    depends_on("mpi", type=("build", "link", "run"))
    depends_on("hdf5+mpi")
    depends_on("onednn@2.6: cpu_runtime=omp")
    depends_on("curl@7.84:")
    depends_on("iconv")
    depends_on("jansson@2.13:")
    depends_on("nettle")
    depends_on("pcre2")
    depends_on("sentencepiece@0.1.97:")
    depends_on("tomlplusplus")
    depends_on("utf8proc+shared")
    depends_on("xxhash")
    depends_on("zlib-api")
    depends_on("zstd")
    depends_on("arrow@22: +parquet +ipc +lz4 +snappy +zlib +zstd", when="+parquet")
    depends_on("cuda@12:", when="+cuda")
    depends_on("nccl", when="+cuda")
    for card in CudaPackage.cuda_arch_values:  # Or Spack builds NCCL for a card of its own choice.
        depends_on(f"nccl cuda_arch={card}", when=f"+cuda cuda_arch={card}")

    conflicts("cuda_arch=none", when="+cuda", msg="name your GPUs, as in cuda_arch=80,90")

    def cmake_args(self) -> "list[str]":  # Quoted, since Spack also runs on Python 3.6.
        args = [
            self.define_from_variant("T5MPI_CUDA", "cuda"),
            self.define("HDF5_ROOT", self.spec["hdf5"].prefix),
        ]
        if self.spec.satisfies("+cuda"):
            cards = self.spec.variants["cuda_arch"].value
            args.append(self.define("CMAKE_CUDA_ARCHITECTURES", cards))
            args.append(self.define("NCCL_ROOT", self.spec["nccl"].prefix))
        return args
