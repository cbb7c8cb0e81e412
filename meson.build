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

# Meson excludes only exact paths, so Python names the cache of each folder.
caches = run_command(
  py,
  '-c',
  'import os, sys; [print(os.path.relpath(top + "/__pycache__", sys.argv[1])) for top, *_ in os.walk(sys.argv[1])]',
  meson.current_source_dir() / 'src/closs',
  check: true,
).stdout().split()
install_subdir('src/closs', install_dir: py.get_install_dir(), exclude_directories: caches)
