# Every public name. lazy_loader reads this file, and imports each on its first use.
from . import (
    algo as algo,
    automl as automl,
    browse as browse,
    core as core,
    errors as errors,
    graphics as graphics,
    mlx as mlx,
    plugin as plugin,
    space as space,
)
from .algo import (
    ai as ai,
    dt as dt,
    esm as esm,
    gbm as gbm,
    glm as glm,
    km as km,
    nb as nb,
    nn as nn,
    random_machines as random_machines,
    rf as rf,
    svm as svm,
)
from .algorithms.registry import register_algorithm as register_algorithm
from .api.forecasts import ForecastModel as ForecastModel, forecast as forecast
from .api.jobs import (
    Job as Job,
    find_schedule as find_schedule,
    jobs as jobs,
    retrain as retrain,
    schedule as schedule,
    schedule_apply as schedule_apply,
    schedules as schedules,
    submit as submit,
    submit_apply as submit_apply,
    submit_forecast as submit_forecast,
    submit_refresh as submit_refresh,
    unschedule as unschedule,
    unschedule_apply as unschedule_apply,
    workers as workers,
)
from .api.managing import (
    deploy as deploy,
    deployments as deployments,
    drop as drop,
    drop_model as drop_model,
    export_model as export_model,
    grant_model as grant_model,
    import_model as import_model,
    load as load,
    model_versions as model_versions,
    models as models,
    prune as prune,
    revoke_model as revoke_model,
    rollback as rollback,
    set_threshold as set_threshold,
)
from .api.models import Model as Model
from .api.monitoring import performance as performance
from .api.training import outcome as outcome, register as register, train as train
from .comparing import compare as compare, cross_validate as cross_validate
from .core import (
    Boolean as Boolean,
    Bytes as Bytes,
    Datetime as Datetime,
    Float as Float,
    Integer as Integer,
    String as String,
    Timedelta as Timedelta,
)
from .core.methods import cursor as cursor, dir as dir
from .db.session import connect as connect, disconnect as disconnect, isconnected as isconnected
from .errors import Error as Error
from .frame.dataframe import DataFrame as DataFrame
from .frame.series import Series as Series
from .frame.sources import sync as sync
from .frame.upload import create as create, push as push
from .graphics import boxplot as boxplot, hist as hist

__version__: str
