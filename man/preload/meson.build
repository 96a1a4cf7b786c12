install_data('librspreload.7', install_dir: rdmacm_mandir / 'man7', install_tag: 'man')
