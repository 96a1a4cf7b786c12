executable('mesh-any', 'bad_peer_test.cpp', 'mesh_test.cpp', dependencies: [test_dep, hawser_dep], kwargs: test_program)
executable('mesh-root', 'survival_test.cpp', dependencies: [test_dep, hawser_dep], kwargs: test_program)
