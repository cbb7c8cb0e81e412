cdef extern from "losses/loss.h" nogil:
    enum: MAX_TILE_ROWS
    ctypedef enum Curvature:
        ALL_PAIRS, OWN_CLASS_PAIRS, SINGLE_CLASSES
    ctypedef struct Loss:
        Curvature curvature
        const char *name
        int (*balance)(int, const double *, double *) noexcept nogil
    bint is_relative(const Loss *)
    const Loss **losses "DISPATCH(losses)"

cdef extern from "losses/calibration.h" nogil:
    ctypedef struct CalibrationSums:
        index_t classes, rows
        const double *scores
        const double *offsets
        const double *roots
        double scale
        double *table
        double *totals
        double *products
        double log_sums, squares
    int calibration_sums "DISPATCH(calibration_sums)"(CalibrationSums *)
