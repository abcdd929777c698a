include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/trainhooks)

# pkg-config files find the prefix from their own place, so an installed tree can be moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "/$" "" pc_to_prefix "${pc_to_prefix}")

function(trainhooks_install name file)
  install(TARGETS trainhooks_${name} trainhooks_${name}_static EXPORT ${file}-targets)
  install(EXPORT ${file}-targets NAMESPACE trainhooks:: DESTINATION ${package_folder})
  configure_file(cmake/${file}.pc.in ${file}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${file}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

trainhooks_install(trainhooks trainhooks)
install(DIRECTORY include/trainhooks TYPE INCLUDE)
install(FILES include/trainhooks.h TYPE INCLUDE)

if(MPI_C_FOUND)
  list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE pc_mpi_cflags)
  list(JOIN pc_mpi_cflags " " pc_mpi_cflags)
  list(JOIN MPI_C_LIBRARIES " " pc_mpi_libs)
  trainhooks_install(mpi trainhooks-mpi)
  install(FILES include/trainhooks_mpi.h TYPE INCLUDE)
endif()

write_basic_package_version_file(trainhooks-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/trainhooks-config.cmake cmake/trainhooks-dependencies.cmake
              ${PROJECT_BINARY_DIR}/trainhooks-config-version.cmake DESTINATION ${package_folder})
install(TARGETS trainhooks)
install(FILES cli/trainhooks.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES LICENSE TYPE DOC)
