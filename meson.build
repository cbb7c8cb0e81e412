project(
  'closs',
  'c',
  'cython',
  version: '0.1.0',
  meson_version: '>=1.2',
  default_options: ['buildtype=release', 'c_std=gnu11', 'warning_level=2'],
)

py = import('python').find_installation(pure: false)

subdir('closs_core')
install_subdir(
  'src/closs',
  install_dir: py.get_install_dir(),
  exclude_directories: [
    '__pycache__',
    '_estimators/__pycache__',
    '_export/__pycache__',
    '_problems/__pycache__',
    '_problems/cluster/__pycache__',
    '_problems/kernel/__pycache__',
    '_solvers/__pycache__',
    '_system/__pycache__',
  ],
)
