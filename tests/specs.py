"""Ways from a flat config to the values that the parts take, for tests of one part."""

from filmfed.spec.request import COMMANDS, Request


def request_of(config):
    (command,) = [name for name, entry in COMMANDS.items() if type(config) is entry.config]
    return Request(command, config)


def spec_of(config):
    return request_of(config).spec


def task_of(config, dataset, **options):
    from filmfed.training.task import Task

    request = request_of(config)
    return Task(request.spec.model, dataset, request.execution, **options)
