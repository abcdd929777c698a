cmake_minimum_required(VERSION 3.21)

file(STRINGS include/trainhooks/base.h version_line REGEX "define TH_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(trainhooks VERSION ${version} LANGUAGES C
        DESCRIPTION "Logs, speed figures, checkpoints and a clean stop around a training step")

option(TRAINHOOKS_EXAMPLES "Build the examples whose libraries are found" ${PROJECT_IS_TOP_LEVEL})
option(TRAINHOOKS_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(TRAINHOOKS_TESTS "Build the tests and benchmarks, and require all that they need" OFF)
option(TRAINHOOKS_WERROR "Treat warnings as errors" OFF)
option(TRAINHOOKS_MPI "Build trainhooks-mpi if MPI is found" ON)
option(TRAINHOOKS_NVTX "Also send spans to NVTX, for Nsight; needs its header" OFF)
set(TRAINHOOKS_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/trainhooks-dependencies.cmake)
if(TRAINHOOKS_MISSING)
  message(FATAL_ERROR "${TRAINHOOKS_MISSING}")
endif()
if(TRAINHOOKS_MPI)
  find_package(MPI COMPONENTS C)
endif()

# How all of the project's own C is compiled.
function(trainhooks_compile target)
  set_target_properties(${target} PROPERTIES C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;-Wstrict-prototypes>"
                         "$<$<AND:$<COMPILE_LANGUAGE:C>,$<BOOL:${TRAINHOOKS_WERROR}>>:-Werror>")
endfunction()

if(TRAINHOOKS_SANITIZE)
  add_compile_options(-fsanitize=${TRAINHOOKS_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${TRAINHOOKS_SANITIZE})
endif()

add_subdirectory(src)
if(TRAINHOOKS_EXAMPLES OR TRAINHOOKS_TESTS)
  add_subdirectory(examples)
endif()
if(TRAINHOOKS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
if(TRAINHOOKS_INSTALL)
  include(cmake/install.cmake)
endif()
