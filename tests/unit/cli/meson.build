executable('unit-cli', 'cli_test.cpp', dependencies: test_dep, kwargs: test_program)
