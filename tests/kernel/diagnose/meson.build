executable('c-program', 'c_program.c', dependencies: rdmacm_dep, kwargs: test_program)
executable('cxx-program', 'cxx_program.cpp', dependencies: hawser_dep, kwargs: test_program)
