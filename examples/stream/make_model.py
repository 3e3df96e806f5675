"""Write effect.keras, a model of whole sequences of any length. Yours would be trained."""

import keras
from keras import layers

keras.utils.set_random_seed(0)
audio = keras.Input((None, 1), name="audio")
x = layers.Conv1D(8, 5, padding="same", activation="tanh")(audio)  # It looks two samples ahead: that is the delay.
for dilation in 2, 8, 64:
    x = x + layers.Conv1D(8, 3, padding="causal", dilation_rate=dilation, activation="tanh")(x)
x = layers.GRU(8, return_sequences=True)(x)
keras.Model({"audio": audio}, {"wet": layers.Dense(1)(x)}).save("effect.keras")
