set(public_headers "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                   "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
set(dependencies trainhooks::jansson trainhooks::isal Threads::Threads m ${CMAKE_DL_LIBS})

function(trainhooks_objects target)
  list(TRANSFORM ARGN APPEND ".c" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${target} OBJECT ${sources})
  trainhooks_compile(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden
                        C_EXTENSIONS ON) # so that mempcpy is inlined
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
endfunction()

# Makes NAME (shared) and NAME_static, which install as one lib${file}.
function(trainhooks_libraries name file)
  add_library(trainhooks_${name} SHARED ${ARGN})
  add_library(trainhooks_${name}_static STATIC ${ARGN})
  foreach(suffix "" _static)
    set(target trainhooks_${name}${suffix})
    add_library(trainhooks::${name}${suffix} ALIAS ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${name}${suffix}
                          LINKER_LANGUAGE C)
    target_include_directories(${target} PUBLIC ${public_headers})
  endforeach()
  set_target_properties(trainhooks_${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
  # The library's calls to itself are direct, and it stays loaded since fork handlers point into it.
  target_link_options(trainhooks_${name} PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
endfunction()

# The hooks don't get src/ on their include path, so they can use the public headers only.
trainhooks_objects(trainhooks_hook_objects hooks/*)
trainhooks_objects(trainhooks_core_objects open run/* checkpoint/* bucket/* observe/* metrics/* logs/* control/* folder/*
                   options/* data/* formats/* system/*)
target_include_directories(trainhooks_core_objects PRIVATE .)
target_link_libraries(trainhooks_core_objects PRIVATE ${dependencies})

# xxHash is compiled in from its header, so nothing links it.
find_path(TRAINHOOKS_xxhash_INCLUDE xxhash.h)
if(NOT TRAINHOOKS_xxhash_INCLUDE)
  message(FATAL_ERROR "trainhooks needs xxhash.h: install libxxhash-dev (Debian, Ubuntu) or "
                      "xxhash-devel (Fedora), or name its prefix in CMAKE_PREFIX_PATH.")
endif()
target_include_directories(trainhooks_core_objects SYSTEM PRIVATE ${TRAINHOOKS_xxhash_INCLUDE})

if(TRAINHOOKS_NVTX)
  find_path(TRAINHOOKS_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ENV CUDA_PATH /usr/local/cuda
            PATH_SUFFIXES include REQUIRED)
  target_include_directories(trainhooks_core_objects SYSTEM PRIVATE ${TRAINHOOKS_NVTX_INCLUDE})
  target_compile_definitions(trainhooks_core_objects PRIVATE TH_WITH_NVTX)
endif()

trainhooks_libraries(trainhooks trainhooks $<TARGET_OBJECTS:trainhooks_core_objects>
                     $<TARGET_OBJECTS:trainhooks_hook_objects>)
target_link_libraries(trainhooks_trainhooks PRIVATE ${dependencies})
target_link_libraries(trainhooks_trainhooks_static PRIVATE ${dependencies})

# For the project's own programs that use the library's inner parts.
add_library(trainhooks_internal INTERFACE)
target_include_directories(trainhooks_internal INTERFACE .)
target_link_libraries(trainhooks_internal INTERFACE trainhooks::trainhooks_static ${dependencies})

if(MPI_C_FOUND)
  trainhooks_objects(trainhooks_mpi_objects mpi/*)
  target_link_libraries(trainhooks_mpi_objects PRIVATE MPI::MPI_C)
  trainhooks_libraries(mpi trainhooks-mpi $<TARGET_OBJECTS:trainhooks_mpi_objects>)
  target_link_libraries(trainhooks_mpi PUBLIC trainhooks::trainhooks MPI::MPI_C)
  target_link_libraries(trainhooks_mpi_static PUBLIC trainhooks::trainhooks_static MPI::MPI_C)
  set_target_properties(trainhooks_mpi PROPERTIES INSTALL_RPATH "$ORIGIN")
endif()
