from torch import nn

from i2i.data.images.tensors import from_pixels
from i2i.methods.base import Adam, Method
from i2i.methods.resnet_gan import PatchCritic, pick_unpaired
from i2i.methods.translator import Conditioning, Translator


class TintTranslator(Translator):
    def __init__(self, settings, *arguments):
        super().__init__(settings, *arguments)
        self.strength, self.generator = settings.strength, nn.Embedding(1, 3)

    def encode(self, images):
        return images

    def decode(self, content, style):
        return content + self.strength * self.generator.weight[:, :, None, None].tanh()


class Tint(Method):
    translator_class = TintTranslator

    def __init__(self, settings, size, domains, image_format):
        self.settings, self.adam = settings, Adam(settings.betas)
        self.translator = TintTranslator(settings, size, domains, image_format)
        self.critic = PatchCritic(4, 3)

    def schedule(self, step):
        return {"rate/generator": self.settings.rate, "rate/critic": self.settings.rate}

    def pick(self, sampler):
        return pick_unpaired(sampler, self.translator.view, self.settings.batch_size)

    def batch(self, sampler, indices, pixels):
        return dict(zip(["source", "target"], from_pixels(pixels).chunk(2), strict=True))

    def step(self, loop):
        def fake(batch):
            return self.translator(batch["source"], Conditioning(target=1))

        critic = self.critic
        loop.update("critic", ["critic"], lambda b: critic.own_terms(fake(b).detach(), b["target"]))
        loop.update("generator", ["generator"], lambda b: {"gan": critic.generator_term(fake(b))})
