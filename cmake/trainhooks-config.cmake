# find_package(trainhooks) gives trainhooks::trainhooks and trainhooks::trainhooks_static.
# With COMPONENTS mpi it also gives trainhooks::mpi and trainhooks::mpi_static.
include(${CMAKE_CURRENT_LIST_DIR}/trainhooks-dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/trainhooks-targets.cmake)

if("mpi" IN_LIST trainhooks_FIND_COMPONENTS)
  if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/trainhooks-mpi-targets.cmake)
    include(CMakeFindDependencyMacro)
    enable_language(C)
    find_dependency(MPI COMPONENTS C)
    include(${CMAKE_CURRENT_LIST_DIR}/trainhooks-mpi-targets.cmake)
    set(trainhooks_mpi_FOUND TRUE)
  elseif(trainhooks_FIND_REQUIRED_mpi)
    set(trainhooks_FOUND FALSE)
    set(trainhooks_NOT_FOUND_MESSAGE "trainhooks was built without MPI; install MPI and build it again")
  endif()
endif()
