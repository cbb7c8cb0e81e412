cc = meson.get_compiler('c')
if cc.get_id() == 'msvc'
  error('closs uses the vector extensions of GCC and Clang; on Windows, build with MinGW-w64 or Clang')
endif
threads = dependency('threads')
libm = cc.find_library('m', required: false)

# Each name is a file in losses/, and a value of the estimators' `loss`.
losses = ['crammer_singer', 'weston_watkins', 'lee_lin_wahba']

# Each SIMD level is a header in runtime/simd/, and here the processor's features that it needs. Slowest first.
levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  levels += {'avx2': ['avx2', 'fma']}
  levels += {'avx512': ['avx2', 'fma', 'avx512f', 'avx512dq', 'avx512bw', 'avx512vl']}
endif

# Compiled once for each SIMD level.
level_sources = files(
  'design/checks.c',
  'design/csr.c',
  'design/products.c',
  'design/sparse_scores.c',
  'design/sweep.c',
  'kernels/cells.c',
  'kernels/factor/factor.c',
  'kernels/few_rows.c',
  'kernels/shapley.c',
  'losses/calibration.c',
  'losses/list.c',
  'rows/working/absolute_sums.c',
  'rows/dual_terms.c',
  'rows/evaluate.c',
  'rows/formulas.c',
  'rows/hessian_blocks.c',
  'rows/hessian_product.c',
  'rows/survey.c',
  'runtime/algebra/coefficients.c',
  'solvers/proximal/face_preconditioners.c',
  'solvers/proximal/subproblem.c',
  'solvers/proximal/working_hessian.c',
)
# Written in terms of `real`, and compiled at each level for float64 and for float32.
typed_sources = files(
  'design/slices/csr.c',
  'design/dense.c',
  'design/slices/dense.c',
  'kernels/tile.c',
  'kernels/cache/product.c',
  'kernels/values.c',
  'rows/working/packed_hessian.c',
  'runtime/algebra/matmul.c',
  'solvers/newton/cholesky.c',
  'solvers/ascent/epochs.c',
  'solvers/ascent/momentum.c',
)
single_sources = files(
  'kernels/cache/gather.c',
  'solvers/kernel/batch_ascent.c',
  'solvers/kernel/pair_ascent.c',
  'solvers/kernel/pair_selection.c',
)

penalty_sources = files(
  'penalties/centred_lasso.c',
  'penalties/group_lasso.c',
  'penalties/lasso.c',
  'penalties/tables.c',
  'penalties/unpenalised.c',
)

loss_list = ''
foreach loss : losses
  level_sources += files('losses' / loss + '.c')
  loss_list += 'LOSS(@0@)'.format(loss)
endforeach

# SciPy's BLAS may take 64-bit integers; its exported signatures tell.
blas_int = run_command(
  py,
  '-c',
  'from scipy.linalg.cython_blas import __pyx_capi__ as api; print("int64_t" if "int64" in repr(api["dgemm"]) else "int")',
  check: true,
).stdout().strip()

c_args = ['-DCLOSS_BLAS_INT=' + blas_int, '-fno-math-errno', '-ffp-contract=fast']
c_args += '-Wvla'  # an array on the stack whose size comes from the input can overflow it
link_args = []
vector_args = []
if host_machine.system() == 'windows'
  link_args += '-static'  # MinGW's runtime and pthreads, which Python would not find
  if cc.get_id() == 'gcc'
    vector_args += '-Wa,-muse-unaligned-vector-move'  # GCC does not align the stack for AVX there (its bug 54412)
  endif
endif

libraries = []
built_levels = []
foreach level, features : levels
  flags = features == [] ? [] : vector_args
  is_supported = '1'
  foreach feature : features
    flags += '-m' + feature
    is_supported += ' && __builtin_cpu_supports("@0@")'.format(feature)
  endforeach
  if features != [] and not cc.has_multi_arguments(flags)
    break
  endif
  built_levels += 'F(name, @0@, @1@)'.format(level, is_supported)
  args = c_args + flags + ['-DCLOSS_LOSSES=' + loss_list, '-DCLOSS_LEVEL=' + level]
  args += '-DCLOSS_LEVEL_HEADER="runtime/simd/@0@.h"'.format(level)
  options = {'gnu_symbol_visibility': 'hidden'}
  if features != [] and host_machine.system() != 'windows'
    options += {'c_pch': 'runtime/simd/precompiled.h'}
  endif
  libraries += static_library(level + '_f64', level_sources + typed_sources, c_args: args, kwargs: options)
  libraries += static_library(level + '_f32', single_sources + typed_sources, c_args: args + '-DCLOSS_SINGLE', kwargs: options)
endforeach
configure_file(output: 'levels.h', configuration: {'EACH_LEVEL(F, name)': ', '.join(built_levels)})

libraries += static_library(
  'common',
  penalty_sources,
  files('losses/balance.c', 'runtime/algebra/blas.c', 'runtime/dispatch.c', 'runtime/pool.c', 'runtime/team.c', 'trees/grow.c', 'trees/predict.c'),
  c_args: c_args,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
)

py.extension_module(
  '_core',
  '_core.pyx',
  c_args: c_args + ['-O1'],  # glue only, and slow to compile when fully optimised
  link_args: link_args,
  link_whole: libraries,
  dependencies: [threads, libm],
  subdir: 'closs',
  install: true,
)
