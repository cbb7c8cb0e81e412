# Scores from coefficients in CSR form.

def sparse_scores(Team team not None, Matrix rows not None, Matrix coefficients not None, *, bint transposed):
    """rows x classes. The coefficients are classes x features, or for CSR rows they may be `transposed`."""
    cdef index_t classes = coefficients.raw.rows, features = coefficients.raw.columns
    if transposed:
        classes, features = features, classes
    if not coefficients.sparse or rows.raw.compute != NULL or (transposed and not rows.sparse):
        raise ValueError("expected CSR coefficients and stored rows, which must be CSR too if those are transposed")
    if features != rows.raw.columns:
        raise ValueError(f"coef_ has {features} columns, but X has {rows.raw.columns}.")
    scores = np.zeros((rows.raw.rows, classes))
    cdef double *out = <double *>address(scores)
    with nogil:
        if transposed:
            c.scores_by_feature(&team.raw, &rows.raw, &coefficients.raw, out)
        else:
            c.scores_by_class(&team.raw, &rows.raw, &coefficients.raw, out)
    team.check()
    return scores
