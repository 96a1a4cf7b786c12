executable('unit-diagnose', 'diagnose_test.cpp', dependencies: [test_dep, diagnose_dep], kwargs: test_program)
executable('unit-log-lines', 'every_call_test.cpp', dependencies: [test_dep, rdmacm_dep], kwargs: test_program)
