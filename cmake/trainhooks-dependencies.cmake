# Finds the libraries that trainhooks links. Also installed, for programs that link it statically.
# Leaves a message in TRAINHOOKS_MISSING if one is not there.
set(TRAINHOOKS_MISSING "")
find_package(Threads)

macro(trainhooks_find name header debian fedora)
  find_path(TRAINHOOKS_${name}_INCLUDE ${header})
  find_library(TRAINHOOKS_${name}_LIBRARY ${name})
  if(NOT TRAINHOOKS_${name}_INCLUDE OR NOT TRAINHOOKS_${name}_LIBRARY)
    string(APPEND TRAINHOOKS_MISSING
           "trainhooks needs lib${name}: install ${debian} (Debian, Ubuntu) or ${fedora} (Fedora), "
           "or name its prefix in CMAKE_PREFIX_PATH.\n")
  elseif(NOT TARGET trainhooks::${name})
    add_library(trainhooks::${name} UNKNOWN IMPORTED)
    set_target_properties(trainhooks::${name} PROPERTIES
                          IMPORTED_LOCATION "${TRAINHOOKS_${name}_LIBRARY}"
                          INTERFACE_INCLUDE_DIRECTORIES "${TRAINHOOKS_${name}_INCLUDE}")
  endif()
endmacro()

trainhooks_find(jansson jansson.h libjansson-dev jansson-devel)
trainhooks_find(isal isa-l/crc.h libisal-dev isa-l-devel)
