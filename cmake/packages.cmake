# `cpack` makes a Debian package, and the target package_source an archive of the source.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "trainhooks maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON) # which also has ldconfig run
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libjansson-dev, libisal-dev") # for a static link

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME trainhooks-${PROJECT_VERSION})
# Only the project's own entries go in, so that no run or build beside them does.
set(kept .ci .clang-format .clang-tidy .gitattributes .gitignore CHANGELOG.md CMakeLists.txt CONTRIBUTING.md
         LICENSE README.md bench cli cmake docs examples include pyproject.toml python scripts src tests)
file(GLOB others RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/*)
list(REMOVE_ITEM others ${kept})
list(TRANSFORM others PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM others REPLACE "[][+.*?()^$|]" "\\\\\\0")
list(TRANSFORM others PREPEND "^")
list(TRANSFORM others APPEND "(/|$)")
set(CPACK_SOURCE_IGNORE_FILES ${others} "/__pycache__/" "/runs/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
