//! The API's routes, each declared once. Its role check and its part of the OpenAPI document follow
//! from that declaration and from its handler's types.
//!
//! The routes have no state. A handler's only way to the console is the [`AppState`](crate::state::AppState)
//! that its role check gives it, which is restricted to the caller.

use std::sync::Arc;

use ac_console_api::Role;
use ac_console_store::{Precondition, Result};
use axum::{
    Extension, Json, Router,
    extract::Request,
    handler::Handler,
    http::{HeaderMap, Method},
    middleware::{self, Next},
    routing::{MethodFilter, on},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::extract::{Body, Path, Query, VerbBody};
use crate::{http::error::ApiResult, services::auth::Caller, state::ServerState};

pub struct RouteTable {
    /// `None` if only the document is wanted.
    server: Option<Arc<ServerState>>,
    router: Router,
    paths: Map<String, Value>,
    schemas: SchemaGenerator,
}

/// Who may use a route.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub role: Role,
    pub reach: Reach,
    /// Whether a token that is bound to a plugin may use it.
    pub is_for_plugins: bool,
}

/// Where the caller needs a route's role.
#[derive(Debug, Clone, Copy)]
pub enum Reach {
    /// On each machine that the request touches.
    Machines,
    /// On the whole console.
    Console,
    /// On the whole console, unless the caller is a person with this role, who then acts for themselves.
    ConsoleOrPerson(Role),
}

impl Access {
    /// Refuses a caller, or gives the role that they need on each machine.
    fn check(self, caller: &Caller) -> Result<Role> {
        if !self.is_for_plugins {
            caller.require_user()?;
        }
        match self.reach {
            Reach::Machines => caller.require(self.role).map(|()| self.role),
            Reach::Console => caller.require_everywhere(self.role).map(|()| Role::Viewer),
            Reach::ConsoleOrPerson(role) => {
                caller.require_person_or_owner(role).map(|()| Role::Viewer)
            }
        }
    }
}

/// An extractor or a response that adds its part to an OpenAPI operation.
pub trait Described {
    fn describe(_: &mut Value, _: &mut SchemaGenerator) {}
}

/// A handler whose arguments and answer are [`Described`].
pub trait DescribedHandler<Arguments> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator);
}

impl RouteTable {
    pub fn new(server: Option<Arc<ServerState>>) -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            server,
            router: Router::new(),
            paths: Map::new(),
            schemas: settings.into_generator(),
        }
    }

    /// `route` is a method and a path, such as `GET /jobs/{id}`.
    pub fn add<H, T: 'static, Arguments>(
        mut self,
        route: &str,
        access: Access,
        summary: &str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, ()> + DescribedHandler<Arguments>,
    {
        let (method, path) = route.split_once(' ').expect("a route has both");
        let names =
            path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters = names.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }));
        let mut operation = json!({
            "summary": summary,
            "x-role": access.role,
            "x-plugin-tokens": access.is_for_plugins,
            "parameters": parameters.collect::<Vec<_>>(),
            "responses": { "default": { "$ref": "#/components/responses/Refusal" } },
        });
        match access.reach {
            Reach::Machines => {}
            Reach::Console => operation["x-whole-console"] = true.into(),
            Reach::ConsoleOrPerson(role) => {
                operation["x-whole-console"] = true.into();
                operation["x-person-role"] = json!(role);
            }
        }
        H::describe(&mut operation, &mut self.schemas);
        self.paths.entry(path).or_insert(json!({}))[method.to_lowercase()] = operation;

        let Some(server) = self.server.clone() else { return self };
        let check = move |Extension(caller): Extension<Caller>,
                          mut request: Request,
                          next: Next| {
            let server = server.clone();
            async move {
                let precondition = request.extensions_mut().remove::<Precondition>();
                let app = server.for_caller(&caller, access.check(&caller)?, precondition).await?;
                request.extensions_mut().insert(app);
                ApiResult::<_>::Ok(next.run(request).await)
            }
        };
        let filter = if method == Method::GET { MethodFilter::GET } else { MethodFilter::POST };
        self.router =
            self.router.route(path, on(filter, handler).route_layer(middleware::from_fn(check)));
        self
    }

    /// The routes, and their OpenAPI document.
    pub fn finish(mut self) -> (Router, Value) {
        let refusal = self.schemas.subschema_for::<ac_protocol::Fault>();
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "The ac-agent console", "version": env!("CARGO_PKG_VERSION") },
            "servers": [{ "url": "." }],
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "responses": { "Refusal": { "description": "A refusal", "content": { "application/json": { "schema": refusal } } } },
                "schemas": self.schemas.take_definitions(true),
            },
        });
        (self.router, document)
    }
}

pub fn describe_answer(operation: &mut Value, content: Value) {
    operation["responses"]["200"] = json!({ "description": "Success", "content": content });
}

impl<T> Described for Extension<T> {}
impl<T> Described for Path<T> {}
impl Described for HeaderMap {}

impl<T: JsonSchema> Described for Query<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let query = T::json_schema(schemas).to_value();
        let fields = query["properties"].as_object().into_iter().flatten();
        let parameters =
            fields.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }));
        if let Some(known) = operation["parameters"].as_array_mut() {
            known.extend(parameters);
        }
    }
}

impl<T: JsonSchema, const MAX_BYTES: usize> Described for Body<T, MAX_BYTES> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["requestBody"] = json!({ "content": { "application/json": { "schema": schemas.subschema_for::<T>() } } });
    }
}

impl<T: JsonSchema> Described for VerbBody<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        Body::<T>::describe(operation, schemas);
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        describe_answer(
            operation,
            json!({ "application/json": { "schema": schemas.subschema_for::<T>() } }),
        );
    }
}

macro_rules! described_handler {
    ($($argument:ident),*) => {
        impl<F, Run, Answer: Described, $($argument: Described),*> DescribedHandler<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> Run,
            Run: Future<Output = ApiResult<Answer>>,
        {
            fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
                $($argument::describe(operation, schemas);)*
                Answer::describe(operation, schemas);
            }
        }
    };
}

described_handler!(A);
described_handler!(A, B);
described_handler!(A, B, C);
described_handler!(A, B, C, D);
described_handler!(A, B, C, D, E);
described_handler!(A, B, C, D, E, G);
