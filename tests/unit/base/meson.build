executable('unit-base', 'base_test.cpp', dependencies: [test_dep, base_dep], kwargs: test_program)
