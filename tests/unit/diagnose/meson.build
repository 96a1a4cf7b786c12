executable('unit-diagnose', 'diagnose_test.cpp', dependencies: [test_dep, diagnose_dep], kwargs: test_program)
