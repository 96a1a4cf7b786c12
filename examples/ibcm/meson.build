foreach name : ['connect', 'sidr']
  executable('ibcm-' + name, name + '.c', 'common.c', dependencies: libibcm_dep)
endforeach
