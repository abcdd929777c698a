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
