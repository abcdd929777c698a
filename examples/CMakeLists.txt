function(trainhooks_example name)
  add_executable(${name} ${ARGN})
  trainhooks_compile(${name})
  target_link_libraries(${name} PRIVATE trainhooks::trainhooks m)
endfunction()

trainhooks_example(minimal minimal.c)
trainhooks_example(custom_hook custom_hook.c)

if(MPI_C_FOUND)
  trainhooks_example(sharded_optimizer sharded_optimizer.c)
  target_link_libraries(sharded_optimizer PRIVATE trainhooks::mpi)
endif()

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER AND NOT TRAINHOOKS_SANITIZE)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75 80 90)
  endif()
  enable_language(CUDA)
  add_executable(cuda_train cuda/train.cu)
  target_compile_options(cuda_train PRIVATE -std=c++20) # older CMakes don't know that nvcc has it
  target_link_libraries(cuda_train PRIVATE trainhooks::trainhooks)
endif()

find_package(ZLIB)
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENBLAS IMPORTED_TARGET openblas)
endif()
if(NOT OPENBLAS_FOUND OR NOT ZLIB_FOUND)
  if(TRAINHOOKS_TESTS)
    message(FATAL_ERROR "The tests need OpenBLAS, zlib and pkg-config; scripts/test installs them.")
  endif()
  message(STATUS "No OpenBLAS, zlib or pkg-config: the examples with a real model are left out")
  return()
endif()

add_library(mlp STATIC mlp.c)
trainhooks_compile(mlp)
target_compile_options(mlp PRIVATE -fno-math-errno -fno-trapping-math) # so that its loops vectorise
target_link_libraries(mlp PRIVATE PkgConfig::OPENBLAS m)

trainhooks_example(char_lm char_lm.c)
target_link_libraries(char_lm PRIVATE mlp)

trainhooks_example(fashion_mnist fashion_mnist/train.c fashion_mnist/images.c fashion_mnist/alone.c)
target_link_libraries(fashion_mnist PRIVATE mlp ZLIB::ZLIB)

if(MPI_C_FOUND)
  trainhooks_example(fashion_mnist_mpi fashion_mnist/train.c fashion_mnist/images.c fashion_mnist/mpi.c)
  target_link_libraries(fashion_mnist_mpi PRIVATE mlp ZLIB::ZLIB trainhooks::mpi)
endif()
