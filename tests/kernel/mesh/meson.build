executable('mesh-any', 'mesh_test.cpp', dependencies: [test_dep, hawser_dep], kwargs: test_program)
executable('mesh-root', 'survival_test.cpp', dependencies: [test_dep, hawser_dep], kwargs: test_program)
