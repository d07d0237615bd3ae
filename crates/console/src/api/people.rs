//! Handlers for people, and the rules that admit them.

use ac_console_api::{Admission, Identity, NewAdmission, Person, Who};
use axum::{Extension, Json};

use super::{App, AuthedCaller, extract::Body};
use crate::http::error::ApiResult;

pub async fn identity(
    Extension(app): App,
    Extension(caller): AuthedCaller,
) -> ApiResult<Json<Identity>> {
    Ok(Json(app.tokens.identity(caller).await?))
}

pub async fn list(Extension(app): App) -> ApiResult<Json<Vec<Person>>> {
    Ok(Json(app.people.list().await?))
}

pub async fn remove(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(Who { who }): Body<Who>,
) -> ApiResult<Json<Person>> {
    Ok(Json(app.people.remove(caller.name, who).await?))
}

pub async fn admissions(Extension(app): App) -> ApiResult<Json<Vec<Admission>>> {
    Ok(Json(app.people.admissions().await?))
}

pub async fn admit(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewAdmission>,
) -> ApiResult<Json<Admission>> {
    Ok(Json(app.people.admit(caller.name, new).await?))
}

pub async fn withdraw(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(Who { who }): Body<Who>,
) -> ApiResult<Json<Admission>> {
    Ok(Json(app.people.withdraw(caller.name, who).await?))
}
