"""An adapter that takes two gradient steps from θ* at each transition.

From this directory: mbmrl eval adapter:=two_step:TwoStepAdapter
"""

from mbmrl_ros import Adapter, Checkpoint, Control, Transition, usual_descent


class TwoStepAdapter(Adapter):
    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        super().__init__(checkpoint, settings)
        self._descent = usual_descent(checkpoint, settings)
        self._theta = self._descent.meta

    def adapt(self, newest: Transition) -> None:
        descent = self._descent
        descent.observe(newest, self._theta)
        once = descent.meta - descent.step(descent.meta)
        self._theta = once - descent.step(once)
        self.model = descent.model(self._theta)
