# What a build for this machine alone needs on a system without Debian's LLVM 22; docs/python.md has the commands.
# conda-forge has no libclc, so CUDA kernels lack some math functions: see docs/cuda.md. The wheel of `./dev wheel`
# has them all, runs on other systems too, and does not use this file.
name: lanewise
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - cxx-compiler
  - c-compiler
  - cmake>=3.25
  - ninja
  - llvmdev=22
  - lld=22
  - rocm-device-libs
  - opencl-headers
  - fmt
  - nlohmann_json
  - libboost-devel
  - xxhash
  - zlib
  - zstd
  - gtest
  - gmock
  - dlpack>=1.3
  - pybind11>=3
  - scikit-build-core
  - numpy
  - ml_dtypes
  - pytest
