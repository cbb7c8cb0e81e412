# Fits glmnet's multinomial model for sparsity.py, which puts the data in the folder given as the first argument.
# Each line of input is a threshold and the penalties of a path. The reply is the seconds taken, and the last model is
# left in the file "model", which is empty if the path ended early.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, mxit = 1000)
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
numbers <- function(name) readBin(name, "double", file.size(name) / 8)

y <- factor(numbers("y"))
if (file.exists("indptr")) {
  X <- sparseMatrix(i = numbers("indices"), p = numbers("indptr"), x = numbers("X"), index1 = FALSE,
                    dims = c(length(y), length(numbers("indptr")) - 1))
} else {
  X <- matrix(numbers("X"), nrow = length(y))
}

input <- file("stdin", "r")
cat("ready\n")
while (length(request <- scan(input, nlines = 1, quiet = TRUE)) > 0) {
  path <- request[-1]
  started <- Sys.time()
  fit <- glmnet(X, y, family = "multinomial", type.multinomial = arguments[2], lambda = path, thresh = request[1],
                standardize = FALSE, maxit = 1e8)
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  last <- length(path)
  arrived <- length(fit$lambda) == last && fit$jerr == 0
  model <- if (arrived) rbind(sapply(fit$beta, function(beta) beta[, last]), fit$a0[, last]) else numeric()
  writeBin(as.vector(model), "model")
  cat(seconds, "\n")
}
