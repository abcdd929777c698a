add_library(measure STATIC measure.c)
trainhooks_compile(measure)

function(trainhooks_benchmark name library)
  add_executable(${name} ${name}.c)
  trainhooks_compile(${name})
  target_link_libraries(${name} PRIVATE measure ${library} m)
endfunction()

trainhooks_benchmark(step_cost trainhooks::trainhooks)
trainhooks_benchmark(checkpoint_cost trainhooks::trainhooks)
trainhooks_benchmark(agreement_cost trainhooks::mpi)
trainhooks_benchmark(plan_scale trainhooks_internal)
trainhooks_benchmark(scaling trainhooks::trainhooks)
trainhooks_benchmark(example_cost trainhooks::trainhooks)

find_package(ZLIB REQUIRED)
target_sources(example_cost PRIVATE ../examples/fashion_mnist/images.c ../examples/fashion_mnist/alone.c)
target_link_libraries(example_cost PRIVATE mlp ZLIB::ZLIB)
