//! Declares an enum whose variants each have a stable name.

/// Defines an enum and its `as_str` method from one list of `Variant = "name"`.
macro_rules! define_named_enum {
    ($(#[$attribute:meta])* pub enum $type_name:ident { $($variant:ident = $name:literal,)+ }) => {
        $(#[$attribute])*
        pub enum $type_name {
            $($variant,)+
        }

        impl $type_name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

pub(crate) use define_named_enum;
