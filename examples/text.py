"""From raw texts to a tuned, calibrated, saved classifier, which hands the texts that it is unsure of to a person.

The support tickets are generated. Replace `make_tickets` with your own two lists, of texts and of labels.
"""

import joblib
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from closs import LinearMCLCV

TOPICS = {
    "billing": "invoice charged twice refund card payment receipt price subscription",
    "delivery": "parcel late courier tracking address arrived missing shipped box",
    "login": "password reset locked account email code sign expired username",
    "fault": "broken crashes error screen freezes battery update blank restart",
}
FILLER = "hello please my the is was not again today help thanks since order still why"


def make_tickets(count):
    """Each ticket mixes words of its own topic with filler and with words of any topic."""
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TOPICS), count).tolist()
    others = " ".join([*TOPICS.values(), FILLER, FILLER, FILLER]).split()
    words = [[*rng.choice(TOPICS[label].split(), rng.integers(1, 4)), *rng.choice(others, 6)] for label in labels]
    return [" ".join(rng.permutation(ticket)) for ticket in words], labels


texts, labels = make_tickets(4000)
texts_train, texts_test, y_train, y_test = train_test_split(texts, labels, stratify=labels, random_state=0)

model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearMCLCV()).fit(texts_train, y_train)
print(f"chosen C: {model[-1].C_:.3g}")

probabilities = model.predict_proba(texts_test)
right = model.predict(texts_test) == np.array(y_test)
print(f"accuracy: {right.mean():.3f}")
print(f"log loss: {log_loss(y_test, probabilities):.3f}")

# The probabilities are calibrated, so a threshold on them sets the error rate of what is handled automatically.
sure = probabilities.max(axis=1) >= 0.9
print(f"share at 90% or more: {sure.mean():.3f}")
print(f"accuracy of those: {right[sure].mean():.3f}")

joblib.dump(model, "tickets.joblib")
loaded = joblib.load("tickets.joblib")
print("new ticket:", loaded.predict(["I was charged twice, please refund my card"])[0])
